import pytest

from forensics.domain.lockstep import finished, in_lockstep


def job(name, steps, done):
    for step in range(steps):
        done.append(f"{name}{step}")
        yield
    return name


def test_each_step_is_taken_for_all_jobs_and_the_results_keep_their_order():
    done = []
    assert in_lockstep([job("a", 3, done), job("b", 0, done), job("c", 2, done)]) == ["a", "b", "c"]
    assert done == ["a0", "c0", "a1", "c1", "a2"]


def test_an_error_of_a_job_is_raised():
    with pytest.raises(TypeError):
        finished(job("a", None, []))


def test_an_error_that_is_caught_stops_only_its_own_job():
    broken, sound = in_lockstep([job("a", None, []), job("b", 2, [])], TypeError)
    assert (type(broken), sound) == (TypeError, "b")
