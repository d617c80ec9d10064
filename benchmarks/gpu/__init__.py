"""Checks of the code for GPUs: `compile_check` needs none, and `host_check` runs on one."""
