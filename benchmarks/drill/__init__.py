"""The recovery drill: break a real cluster under a run, and compare the result with an unbroken one."""
