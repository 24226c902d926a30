"""The baseline: short hand-written NumPyro models, non-centred, for default NUTS.

Nothing here uses tngp. Each model has 5 sites and returns `f` at the training rows and then the
test rows; only the training rows enter the likelihood.
"""

import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import erf

SITES = 5


def normal(name, *shape):
    return numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape)))


def paper_features(x):
    return jnp.stack([x.T, 1 - x.T], axis=-1)


def carry(state, features, core):
    """Multiply a (rows, bond) state by one site's matrices."""
    pairs = (state[:, :, None] * features[:, None, :]).reshape(len(state), -1)
    return pairs @ core.reshape(pairs.shape[1], -1) / state.shape[1] ** 0.5


def open_chain(features, bond):
    bonds = [1] + [bond] * (SITES - 1) + [1]
    state = jnp.ones((features.shape[1], 1))
    for k in range(SITES):
        core = normal(f"core{k}", bonds[k], features.shape[2], bonds[k + 1])
        state = carry(state, features[k], core)
    return state[:, 0]


def pure_open(x, width):
    return open_chain(paper_features(x), width)


def pure_periodic(x, width):
    cores = normal("cores", SITES, 2, width, width)
    m = jnp.einsum("kns,ksab->knab", paper_features(x), cores) / width**0.5
    return jnp.einsum("nab,nba->n", m[0] @ m[1], m[2] @ m[3] @ m[4])


def neural_kernel(x, width):
    u = x @ normal("w", SITES, x.shape[1], width) / x.shape[1] ** 0.5 + normal("b", SITES, 1, width)
    return open_chain(erf(u) / width**0.5, width)


def hidden(x, width):
    phi, one = paper_features(x), jnp.ones((len(x), 1))
    left = carry(
        carry(one, phi[0], normal("core0", 2, width)), phi[1], normal("core1", width, 2, width)
    )
    right = carry(
        carry(one, phi[4], normal("core4", 2, width)), phi[3], normal("core3", width, 2, width)
    )
    middle = carry(left, phi[2], normal("core2", width, 2, width, width)).reshape(-1, width, width)
    psi = (middle * right[:, None, :]).sum(-1) / width**0.5
    return normal("bias") + erf(psi) @ normal("readout", width) / width**0.5


def cp(x, width):
    factors = jnp.einsum("kns,krs->knr", paper_features(x), normal("factors", SITES, width, 2))
    return factors.prod(0).sum(1) / width**0.5


def tree(x, width):
    def node(name, left, right, size):
        pairs = (left[:, :, None] * right[:, None, :]).reshape(len(x), -1)
        return pairs @ normal(name, pairs.shape[1], size) / size**0.5

    phi = paper_features(x)
    left = node("node02", node("node01", phi[0], phi[1], width), phi[2], width)
    return node("root", left, node("node34", phi[3], phi[4], width), 1)[:, 0]


def regression(network, width, noise):
    def model(x, y=None):
        f = numpyro.deterministic("f", network(x, width))
        numpyro.sample("y", dist.Normal(f, noise), obs=y)

    return model
