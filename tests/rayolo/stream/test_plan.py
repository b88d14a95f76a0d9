import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rayolo.stream.plan import EpochOrder, Plan


def leaders(plan, rank):
    return np.concatenate([plan.leaders(window, rank) for window in plan.windows()])


@given(st.integers(1, 700), st.integers(1, 4), st.integers(4, 40), st.integers(1, 5), st.integers(0, 99))
def test_every_image_leads_one_sample_an_epoch_and_ranks_take_equal_steps(images, epochs, batch, workers, seed):
    workers, steps = min(workers, batch), -(-epochs * images // batch)
    order = EpochOrder.of(np.random.default_rng(seed).integers(0, 1 + images // 16, images), seed)
    for epoch in range(epochs):
        assert sorted(order.between(epoch, 0, images)) == list(range(images))

    plan = Plan(order, steps, batch, workers, steps)
    by_rank = [leaders(plan, rank) for rank in range(workers)]
    assert [len(each) for each in by_rank] == [steps] * workers
    assert sum(each.shape[1] for each in by_rank) == batch
    counts = np.bincount(np.concatenate([each.ravel() for each in by_rank]), minlength=images)
    whole, extra = divmod(steps * batch, images)  # The last batch is filled from the next epoch.
    assert sorted(counts) == [whole] * (images - extra) + [whole + 1] * extra


def test_one_worker_sees_all_of_an_epoch_before_the_next():
    plan = Plan(EpochOrder.of(np.arange(200) // 16, 0), 50, 12, 1, 50)
    for epoch in leaders(plan, 0).reshape(3, 200):
        assert sorted(epoch) == list(range(200))


def test_epochs_and_seeds_have_their_own_order():
    groups = np.arange(1000) // 16
    orders = [EpochOrder.of(groups, seed).between(epoch, 0, 1000).tobytes() for seed in (0, 1) for epoch in (0, 1)]
    assert len(set(orders)) == 4


def test_ranks_and_steps_draw_different_randomness():
    plan = Plan(EpochOrder.of(np.arange(100) // 16, 0), 10, 8, 4, 10)
    assert len({plan.randomness(step, rank).random() for step in range(10) for rank in range(4)}) == 40


def test_a_pool_reads_few_row_groups():
    groups = np.arange(100_000) // 16
    plan = Plan(EpochOrder.of(groups, 0), 1000, 32, 2, 1000)
    assert len(np.unique(groups[plan.leaders(17, 1)])) <= 9


def test_replay_takes_every_new_image_and_a_fresh_sample_of_old_ones():
    old = np.random.default_rng(0).random(2000) < 0.9
    order = EpochOrder.of(np.arange(2000) // 16, 0, old, old_per_new=2)
    first, second = (order.between(epoch, 0, order.size) for epoch in (0, 1))
    assert len(set(first)) == order.size == 3 * (~old).sum()
    assert set(np.flatnonzero(~old)) <= set(first) & set(second)
    assert set(first) != set(second)
