"""The networks as NumPyro models, with their feature maps, likelihood and limit kernels."""

from ._features.maps import CosineSineFeatures, PaperFeatures, PolynomialFeatures
from ._features.rbf import RBFFeatures
from ._likelihoods.gaussian import Gaussian
from ._networks.base import Network
from ._networks.hidden import MPSHiddenNetwork
from ._networks.moments import four_point, kurtosis, minimum_width
from ._networks.neural_kernel import NeuralKernelMPS
from ._networks.pure import PureMPS
from ._networks.shallow import ShallowNetwork
from ._priors import Weight
from ._tensor.blocks import LinearBlock

__all__ = [
    "CosineSineFeatures",
    "Gaussian",
    "LinearBlock",
    "MPSHiddenNetwork",
    "Network",
    "NeuralKernelMPS",
    "PaperFeatures",
    "PolynomialFeatures",
    "PureMPS",
    "RBFFeatures",
    "ShallowNetwork",
    "Weight",
    "four_point",
    "kurtosis",
    "minimum_width",
]
