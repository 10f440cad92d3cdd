from prefloop.client.progress import describe_state
from prefloop.spec.records import Job, JobProgress


def test_the_progress_line_has_the_reward_in_place_of_the_loss_where_there_is_one():
    def line(**figures):
        progress = JobProgress(step=2, total_steps=4, loss=0.5, **figures)
        return describe_state(Job.model_construct(status="running", cancel_requested=False, progress=progress))

    assert line() == "running, step 2/4, loss 0.5000"
    assert line(reward=0) == "running, step 2/4, reward 0.0000"
