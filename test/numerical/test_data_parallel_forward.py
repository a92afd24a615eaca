"""The flags that split the batch serve programs that do not train, too."""

import pytest
from small_models import each_plan


@each_plan(
    "--dp=3",
    "--dp-shard=4",
    "--microbatches=3",
    "--tp=2 --sp --dp=2 --dp-shard=2 --microbatches=3",
)
def test_logits_and_loss(trainable_llama, plan):
    trainable_llama().saved.compile(*plan).check()


def test_a_rank_holds_its_share_of_the_weights(trainable_llama):
    trainable = trainable_llama()
    whole = sum(parameter.nbytes for parameter in trainable.model.parameters())
    ranks = trainable.saved.compile("--dp-shard=3").stats()["ranks"]
    shares = [rank["parameter_bytes"] for rank in ranks]
    assert shares == pytest.approx([whole / 3] * 3, rel=0.02)
