"""CL-bench: does a model learn what its context teaches?"""
