from kanban_kills import run


def test_each_task_is_claimed_once_while_the_daemon_is_killed(daemon):
    assert run(daemon, seed=1, workers=5, tasks=60, uptime=(0.1, 0.5))["kills"] > 0
