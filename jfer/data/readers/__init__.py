"""One reader per layout. Each returns all that its source holds, and collects its faults."""
