"""Facial expression and micro-expression recognition in JAX, with leak-free evaluation.

Names load on first use, so importing jfer is quick and changes no JAX setting.
"""

lazy from jfer import models
lazy from jfer.config import Settings
lazy from jfer.cpu_forms import with_cpu_forms
lazy from jfer.datasets.dataset import Dataset
lazy from jfer.datasets.loading import load_dataset
lazy from jfer.deployment.final_fit import train
lazy from jfer.deployment.model import Model, load_model
lazy from jfer.deployment.spotting.batch import Events, spot
lazy from jfer.errors import JferError
lazy from jfer.evaluation.result import Result
lazy from jfer.evaluation.run import evaluate
lazy from jfer.evaluation.saved_run import SavedRun, load_run
lazy from jfer.extraction.apex_flow import ApexFlow
lazy from jfer.extraction.extractor import Extractor
lazy from jfer.extraction.recordings.frames import FrameExtractor
lazy from jfer.extraction.top_histograms import Descriptor
lazy from jfer.extraction.transformer_features import TransformerFeatures
lazy from jfer.features.fisher import fisher_score
lazy from jfer.features.flow import augment_flow, mirror_flow, normalize_flow, optical_strain
lazy from jfer.features.gabor import gabor_magnitudes
lazy from jfer.features.gradients import higo_top, hog_top
lazy from jfer.features.kernels import chi_square_kernel, intersection_kernel
lazy from jfer.features.lbp import lbp_top
lazy from jfer.features.temporal import interpolate_time, magnify_motion
lazy from jfer.features.tvl1 import tvl1_flow
lazy from jfer.heads.fitted import FittedHeads
lazy from jfer.heads.over_folds import forest_folds, rbf_svm_folds, selection_svm_folds
lazy from jfer.methods.classifier import Classifier
lazy from jfer.methods.contract import Method
lazy from jfer.methods.presets import load_config
lazy from jfer.methods.scikit import ScikitMethod
lazy from jfer.methods.spotting.spotter import Spotter
lazy from jfer.parallel.mapping import map_folds, map_samples
lazy from jfer.parallel.processes import join_cluster
lazy from jfer.runtime import configure
lazy from jfer.store.transformer_files import load_transformer
lazy from jfer.studies.comparison import Comparison, compare
lazy from jfer.studies.export import extract
lazy from jfer.studies.paper import paper
lazy from jfer.studies.robustness import Robustness, robustness
lazy from jfer.studies.sweep_report import Sweep
lazy from jfer.studies.sweeps import sweep
lazy from jfer.tasks.classes.scores import uar, uf1
lazy from jfer.tasks.plain_arrays import bootstrap_scores, paired_test
lazy from jfer.tasks.spotting.matching import match_intervals
lazy from jfer.training.core import TrainedFolds, predict_folds, train_folds
lazy from jfer.training.folds import Folds, loso_folds

__all__ = [
    "ApexFlow",
    "Classifier",
    "Comparison",
    "Dataset",
    "Descriptor",
    "Events",
    "Extractor",
    "FittedHeads",
    "Folds",
    "FrameExtractor",
    "JferError",
    "Method",
    "Model",
    "Result",
    "Robustness",
    "SavedRun",
    "ScikitMethod",
    "Settings",
    "Spotter",
    "Sweep",
    "TrainedFolds",
    "TransformerFeatures",
    "augment_flow",
    "bootstrap_scores",
    "chi_square_kernel",
    "compare",
    "configure",
    "evaluate",
    "extract",
    "fisher_score",
    "forest_folds",
    "gabor_magnitudes",
    "higo_top",
    "hog_top",
    "interpolate_time",
    "intersection_kernel",
    "join_cluster",
    "lbp_top",
    "load_config",
    "load_dataset",
    "load_model",
    "load_run",
    "load_transformer",
    "loso_folds",
    "magnify_motion",
    "map_folds",
    "map_samples",
    "match_intervals",
    "mirror_flow",
    "models",
    "normalize_flow",
    "optical_strain",
    "paired_test",
    "paper",
    "predict_folds",
    "rbf_svm_folds",
    "robustness",
    "selection_svm_folds",
    "spot",
    "sweep",
    "train",
    "train_folds",
    "tvl1_flow",
    "uar",
    "uf1",
    "with_cpu_forms",
]
