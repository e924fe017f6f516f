"""Sample a NumPyro model with jaxmrf, for several data sets and one compilation."""

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.infer.util import initialize_model

import jaxmrf


def model(answers, waiting_times):
    weights = numpyro.sample("weights", dist.Dirichlet(np.ones(3)))
    rate = numpyro.sample("rate", dist.Gamma(2.0, 1.0))
    numpyro.sample("answers", dist.Categorical(weights), obs=answers)
    numpyro.sample("waiting_times", dist.Exponential(rate), obs=waiting_times)


def simulate_data(seed, weights, rate):
    rng = np.random.default_rng(seed)
    answers = rng.choice(3, 50, p=weights)
    waiting_times = rng.exponential(1 / rate, 50)
    return answers.astype("int32"), waiting_times.astype("float32")


data_sets = [simulate_data(0, [0.6, 0.3, 0.1], 2.0), simulate_data(1, [0.1, 0.2, 0.7], 0.5)]
# With dynamic_args, NumPyro gives functions of the data that return functions of the position.
start, make_potential_fn, make_constrain_fn, _ = initialize_model(
    jax.random.key(0), model, model_args=data_sets[0], dynamic_args=True
)


def logdensity(position, *data):
    return -make_potential_fn(*data)(position)


def constrain(position, *data):
    return make_constrain_fn(*data)(position)


def sample_posterior(*data):
    return jaxmrf.sample(logdensity, start.z, data, postprocess_fn=constrain, progress=False)


for data in data_sets:
    print(sample_posterior(*data).summary().round(3))
