from pipeline.base.errors import suggestion

TARGETS = ["cpu", "cuda", "opencl"]


def test_the_looser_the_likeness_the_more_is_suggested():
    assert suggestion("OpenCl", TARGETS) == suggestion("opncl", TARGETS) == " Did you mean 'opencl'?"
    assert suggestion("gpu", TARGETS) == " Did you mean 'cpu'? Choose from: cpu, cuda, opencl."
    assert suggestion("metal", TARGETS) == " Choose from: cpu, cuda, opencl."
    assert suggestion("metal", []) == ""
