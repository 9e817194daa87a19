import os
import shutil

# Before JAX loads: stay on the CPU, and keep cloud libraries from seeking a metadata server.
os.environ.setdefault("JAX_PLATFORMS", "cpu")
os.environ["TPU_SKIP_MDS_QUERY"] = "1"
os.environ["NO_GCE_CHECK"] = "true"
os.environ["HF_UPDATE_DOWNLOAD_COUNTS"] = "0"  # or `datasets` reports each load to its makers
# Compiling is most of the suite's time, and optimised code would not repay it.
os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 " + os.environ.get("XLA_FLAGS", "")

import pytest

import statebench_jax as sb
from tests.support import quick_config


@pytest.fixture(scope="session", autouse=True)
def compilation_cache(tmp_path_factory):
    """Shared by the test workers and the commands that they start, and new for each session."""
    import jax

    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "compiled"
    for key, value in {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0.2,
    }.items():
        os.environ[key.upper()] = str(value)
        jax.config.update(key, value)


@pytest.fixture(scope="session")
def finished_run(tmp_path_factory):
    """The quick config, trained without a break. Tests that write take `run_copy`."""
    return sb.fit(quick_config(), tmp_path_factory.mktemp("finished") / "run")


@pytest.fixture
def run_copy(finished_run, tmp_path):
    return shutil.copytree(finished_run.workdir, tmp_path / "run")


@pytest.fixture(scope="session")
def gpt2():
    pytest.importorskip("tokenizers")
    from statebench_jax.config.schema import Task
    from statebench_jax.data.tokenizers import load_tokenizer

    try:
        return load_tokenizer("openai-community/gpt2", Task())
    except sb.StateBenchError as error:
        if "could not be had from the hub" not in str(error):
            raise
        pytest.skip(f"gpt2's tokenizer is out of reach: {error}")
