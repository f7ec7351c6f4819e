"""The pool wakes its threads one by one, and yet no task waits for another."""

import threading
from queue import SimpleQueue

from bide.execution.runners.thread_pool import ThreadPool


def test_tasks_that_wait_for_each_other_all_run_at_once_in_new_threads_and_in_idle_ones():
    pool, threads = ThreadPool(), set()
    for count in (8, 8, 3, 20):
        everyone = threading.Barrier(count + 1, timeout=20)

        def meet(everyone=everyone):
            threads.add(threading.current_thread())
            everyone.wait()

        for _ in range(count):
            pool.submit(meet)
        everyone.wait()
    pool.close()
    for thread in threads:
        thread.join(20)
    assert [thread for thread in threads if thread.is_alive()] == []


def test_a_task_for_which_the_system_refuses_a_thread_gets_the_next_that_is_free(monkeypatch, caplog):
    pool, done, freed = ThreadPool(), SimpleQueue(), threading.Event()
    pool.submit(lambda: (done.put("first"), freed.wait(20)))
    assert done.get(timeout=20) == "first"

    def refuse(thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr(threading.Thread, "start", refuse)
    pool.submit(lambda: done.put("second"))
    pool.submit(lambda: done.put("third"))
    freed.set()
    assert [done.get(timeout=20), done.get(timeout=20)] == ["second", "third"]
    assert "waits for a thread" in caplog.text
    pool.close()
