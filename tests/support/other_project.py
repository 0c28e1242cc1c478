"""Runs a test file as another project would."""


def run(pytester, source):
    pytester.makepyfile(source)
    return pytester.runpytest_subprocess(
        "-p", "no:cacheprovider", "-p", "no:hypothesispytest", "--strict-markers"
    )
