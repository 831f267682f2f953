from threadpoolctl import threadpool_info, threadpool_limits

from ulam.core.threads import one_blas_thread


def test_blas_gets_its_threads_back_from_calls_that_overlap():
    with threadpool_limits(2):
        before = threadpool_info()
        first, second = one_blas_thread(), one_blas_thread()
        first.__enter__(), second.__enter__()
        first.__exit__(None, None, None), second.__exit__(None, None, None)
        assert threadpool_info() == before
