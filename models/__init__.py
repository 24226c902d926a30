"""The networks as NumPyro models, with their feature maps, likelihoods and limit kernels."""

from ._features.maps import CosineSineFeatures, PaperFeatures, PolynomialFeatures
from ._features.rbf import RBFFeatures
from ._likelihoods.base import Likelihood
from ._likelihoods.bernoulli import Bernoulli
from ._likelihoods.categorical import Categorical
from ._likelihoods.gaussian import Gaussian
from ._likelihoods.heteroscedastic import Heteroscedastic
from ._likelihoods.hurdle import Hurdle
from ._likelihoods.negative_binomial import NegativeBinomial
from ._likelihoods.ordinal import Ordinal
from ._likelihoods.poisson import Poisson
from ._likelihoods.student_t import StudentT
from ._networks.base import Network
from ._networks.cp import CPNetwork
from ._networks.hidden import MPSHiddenNetwork
from ._networks.moments import four_point, kurtosis, minimum_width
from ._networks.neural_kernel import NeuralKernelMPS
from ._networks.pure import PureMPS
from ._networks.shallow import ShallowNetwork
from ._networks.tree import TreeNetwork
from ._priors import Weight
from ._tensor.blocks import LinearBlock

__all__ = [
    "Bernoulli",
    "CPNetwork",
    "Categorical",
    "CosineSineFeatures",
    "Gaussian",
    "Heteroscedastic",
    "Hurdle",
    "Likelihood",
    "LinearBlock",
    "MPSHiddenNetwork",
    "NegativeBinomial",
    "Network",
    "NeuralKernelMPS",
    "Ordinal",
    "PaperFeatures",
    "Poisson",
    "PolynomialFeatures",
    "PureMPS",
    "RBFFeatures",
    "ShallowNetwork",
    "StudentT",
    "TreeNetwork",
    "Weight",
    "four_point",
    "kurtosis",
    "minimum_width",
]
