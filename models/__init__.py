"""The networks as NumPyro models, with their feature maps, likelihood and limit kernels."""

from ._features import CosineSineFeatures, PaperFeatures, PolynomialFeatures, RBFFeatures
from ._hidden import MPSHiddenNetwork
from ._likelihoods import Gaussian
from ._moments import four_point, kurtosis, minimum_width
from ._neural_kernel import NeuralKernelMPS
from ._pure import PureMPS
from ._shallow import ShallowNetwork

__all__ = [
    "CosineSineFeatures",
    "Gaussian",
    "MPSHiddenNetwork",
    "NeuralKernelMPS",
    "PaperFeatures",
    "PolynomialFeatures",
    "PureMPS",
    "RBFFeatures",
    "ShallowNetwork",
    "four_point",
    "kurtosis",
    "minimum_width",
]
