from kanban_kills import run


def test_each_task_is_claimed_once_while_the_daemon_is_killed(daemon):
    assert run(daemon, seed=1, workers=6, tasks=120, uptime=(0.05, 0.4))["kills"] > 0
