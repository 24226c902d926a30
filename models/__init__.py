"""The networks as NumPyro models, with their feature maps, likelihood and limit kernels."""

from ._features.maps import CosineSineFeatures, PaperFeatures, PolynomialFeatures, RBFFeatures
from ._likelihoods.gaussian import Gaussian
from ._networks.hidden import MPSHiddenNetwork
from ._networks.moments import four_point, kurtosis, minimum_width
from ._networks.neural_kernel import NeuralKernelMPS
from ._networks.pure import PureMPS
from ._networks.shallow import ShallowNetwork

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
