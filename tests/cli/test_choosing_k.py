"""The silhouette against scikit-learn's, and k on data whose clusters are known."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import silhouette_score

from jaxml.cli.choosing_k import choose_k, distances, silhouette


@given(st.lists(st.integers(0, 4), min_size=6, max_size=30).filter(lambda ks: len(set(ks)) > 1))
def test_the_silhouette_is_scikit_learns(labels):
    points = np.random.default_rng(len(labels)).normal(size=(len(labels), 3))
    expected = silhouette_score(points, labels)
    assert silhouette(distances(points), np.array(labels)) == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize("k", [2, 5])
def test_plain_clouds_are_counted(k):
    angles = 2 * np.pi * (np.arange(300) % k) / k
    centres = 8 * np.column_stack([np.cos(angles), np.sin(angles)])
    choice = choose_k(centres + np.random.default_rng(0).normal(size=(300, 2)), seed=0)
    assert (choice.k, choice.stands_out) == (k, True)


@pytest.mark.parametrize("noise", ["normal", "uniform"])
def test_no_k_stands_out_in_noise(noise):
    points = getattr(np.random.default_rng(0), noise)(size=(300, 2))
    assert not choose_k(points, seed=0).stands_out


def test_equal_rows_are_one_cluster():
    assert choose_k(np.ones((300, 2)), seed=0).k == 1
