"""The order, the keys and the conditioning of composed blocks. A dict stands for the model."""

import dataclasses

import jax
import pytest

from jaxmrf.blocks import GibbsBlock, SharedState, compose_blocks

SHARED = SharedState((), None, None, 0, 0, 0)


@jax.tree_util.register_static
@dataclasses.dataclass(frozen=True)
class CountingBlock(GibbsBlock):
    """Counts its steps, and appends its name, key and model to the position."""

    name: str

    def init(self, model):
        return 0

    def step(self, key, model, state, shared):
        call = self.name, tuple(jax.random.key_data(key).tolist()), model
        return state + 1, shared._replace(position=(*shared.position, call))

    def condition(self, model, state):
        return model | {self.name: state}

    def record(self, state):
        return {self.name: state}


def test_each_block_sees_the_current_state_of_all_others():
    blocks = compose_blocks(map(CountingBlock, "abc"))
    state, shared = blocks.step(jax.random.key(0), {}, blocks.init({}), SHARED)
    names, keys, models = zip(*shared.position, strict=True)
    assert names == ("a", "b", "c")
    assert len(set(keys)) == 3
    assert models == ({"b": 0, "c": 0}, {"a": 1, "c": 0}, {"a": 1, "b": 1})
    assert blocks.record(state) == blocks.condition({}, state) == {"a": 1, "b": 1, "c": 1}


def test_duplicate_record_name_raises():
    with pytest.raises(ValueError, match="records 'a'"):
        compose_blocks(map(CountingBlock, "aa")).record((0, 0))


def test_block_must_be_a_pytree_that_follows_the_protocol():
    class UnregisteredBlock(GibbsBlock):
        pass

    for block in (UnregisteredBlock(), (1, 2)):
        with pytest.raises(TypeError, match="register_dataclass"):
            compose_blocks([block])
