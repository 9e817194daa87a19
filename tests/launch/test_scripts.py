"""The launch scripts, against stand-ins for gcloud, kubectl and Slurm."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.support import ROOT

AWKWARD = '--config.name=it\'s a "test" $(touch x) `id` $HOME; & * \\n α'
TRAIN = ["--", "--config=hybrid:paper", AWKWARD]
TPU = ["--name=job", "--zone=us-west4-a", "--type=v5e-256", "--workdir=gs://bucket/my run"]
GKE = ["--name=job", "--image=i", "--accelerator=a", "--topology=16x16", "--workdir=gs://b/run"]
SLURM = ["--nodes=2", "--gpus-per-node=8", "--workdir=my run"]

# It plays one outcome of $PLAY for each slice, and knows only flags of gcloud's reference pages.
GCLOUD = """
calls = [json.loads(line) for line in open(log)][:-1]
if arguments[0] == "storage":
    sys.exit(arguments[3] != "gs://bucket")
verb, known = arguments[3], {
    "create": "node-id accelerator-type runtime-version spot reserved",
    "describe": "format", "delete": "force quiet", "scp": "worker",
    "ssh": "worker command batch-size",
}
given = {word[2:].split("=")[0] for word in arguments if word[0] == "-"}
assert given <= {*known[verb].split(), "zone", "project"}
verbs = [call[4] for call in calls]
outcome = os.environ["PLAY"].split()[max(verbs.count("create") - 1, 0)]
if verb == "create":
    sys.exit(outcome == "quota")
if outcome != "exists" and (verbs.count("create") == verbs.count("delete") or outcome == "quota"):
    sys.exit("NOT_FOUND")
since = verbs[::-1].index("create") if "create" in verbs else 0
recent = verbs[len(verbs) - since:]
if verb == "describe":
    late = recent.count("ssh") == 2 and recent[-1] == "describe"  # the state lags the connection
    ended = {"preempted": "SUSPENDED SERVICE", "stopped": "SUSPENDED USER"}.get(outcome)
    print("PROVISIONING " if not recent else ended if late and ended else "ACTIVE ")
if verb == "ssh" and "ssh" in recent:
    sys.exit({"finished": 0, "crashed": 1}.get(outcome, 255))
"""
STAND_INS = {
    "gcloud": GCLOUD,
    "kubectl": "print(sys.stdin.read())",
    "sbatch": "os.execvp('bash', ['bash'])",
    "srun": "sys.exit(int(os.environ['PLAY']))",
    "scontrol": "",
}


@pytest.fixture
def launch(tmp_path):
    """Runs a script, and gives its result and the calls that the stand-ins got."""
    log = tmp_path / "calls"
    for name, body in STAND_INS.items():
        (tmp_path / name).write_text(
            f"#!{sys.executable} -S\nimport json, os, sys\n"
            f"log, arguments = {str(log)!r}, sys.argv[1:]\n"
            f"with open(log, 'a') as file: print(json.dumps([{name!r}, *arguments]), file=file)\n"
            + body
        )
        (tmp_path / name).chmod(0o755)

    def run(script, *arguments, **environment):
        log.write_text("")
        environment |= {"PATH": f"{tmp_path}:{os.environ['PATH']}", "POLL_SECONDS": "0"}
        done = subprocess.run(
            [ROOT / "launch" / script, *arguments],
            env=os.environ | environment,
            cwd=tmp_path,
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert not (tmp_path / "x").exists()
        return done, [json.loads(line) for line in log.read_text().splitlines()]

    return run


def as_a_shell_reads(line):
    done = subprocess.run(["bash", "-c", f"printf '%s\\0' {line}"], capture_output=True, text=True)
    return done.stdout.split("\0")[:-1]


def test_every_script_passes_shellcheck():
    shellcheck = Path(sys.executable).with_name("shellcheck")
    scripts = [*ROOT.glob("launch/*.sh"), *ROOT.glob("benchmarks/*.sh"), ROOT / ".ci/run"]
    done = subprocess.run([shellcheck, "-x", *scripts], cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout


ATTEMPT = "create scp ssh ssh delete"


@pytest.mark.parametrize(
    ("play", "steps", "message"),
    [
        ("preempted finished", f"{ATTEMPT} {ATTEMPT}", None),
        ("preempted crashed", f"{ATTEMPT} {ATTEMPT}", "was not preempted"),
        ("dropped", ATTEMPT, "was not preempted"),
        ("stopped", ATTEMPT, "was not preempted"),
        ("preempted preempted", f"{ATTEMPT} {ATTEMPT}", "preempted 2 times"),
        ("quota", "create", "could not be created"),
        ("exists", "", "is left alone"),
    ],
)
def test_the_tpu_script_retries_after_preemption_only_and_deletes(launch, play, steps, message):
    done, calls = launch("tpu.sh", *TPU, "--retries=1", *TRAIN, PLAY=play)
    assert " ".join(call[4] for call in calls[1:] if call[4] != "describe") == steps, done.stderr
    assert done.returncode == (1 if message else 0)
    assert (message or "Preempted") in done.stderr


def test_the_tpu_script_passes_text_through_ssh_as_it_is(launch):
    _, calls = launch("tpu.sh", *TPU, *TRAIN, PLAY="finished")
    assert "--accelerator-type=v5litepod-256" in calls[2]
    (command,) = [word for word in calls[-2] if word.startswith("--command=")]
    words = as_a_shell_reads(command.split(" && ", 1)[1])
    assert words[1:5] == ["train", *TRAIN[1:], "--workdir=gs://bucket/my run"]


def test_the_jobset_has_a_pod_a_host_and_the_text_as_it_is(launch):
    done, calls = launch("gke.sh", *GKE, *TRAIN)
    assert calls == [["kubectl", "create", "-f", "-"]]
    job = yaml.safe_load(done.stdout)["spec"]["replicatedJobs"][0]["template"]["spec"]
    assert job["parallelism"] == job["completions"] == 64
    (container,) = job["template"]["spec"]["containers"]
    assert container["args"][2] == AWKWARD.replace("$", "$$")


@pytest.mark.parametrize(
    ("status", "restarts", "again"), [(0, 0, 0), (1, 0, 0), (143, 0, 1), (75, 3, 0), (143, 20, 0)]
)
def test_slurm_queues_a_job_again_only_when_it_was_cut_off(launch, status, restarts, again):
    job = {"PLAY": str(status), "SLURM_RESTART_COUNT": str(restarts), "SLURM_JOB_ID": "7"}
    done, (_, srun, *rest) = launch("slurm.sh", *SLURM, *TRAIN, **job)
    assert done.returncode == status
    assert srun[6:9] == [*TRAIN[1:], "--workdir=my run"]
    assert rest == [["scontrol", "requeue", "7"]] * again


@pytest.mark.parametrize(
    ("script", "flags", "text"),
    [
        ("tpu.sh", TPU + TRAIN, "queued-resources delete job"),
        ("gke.sh", GKE + TRAIN, "kind: JobSet"),
        ("slurm.sh", SLURM + TRAIN, "sbatch"),
        ("local.sh", [AWKWARD], "statebench_jax.train"),
    ],
)
def test_a_dry_run_prints_its_commands_and_runs_none(launch, script, flags, text):
    done, calls = launch(script, "--dry-run", *flags)
    assert (done.returncode, calls) == (0, [])
    assert text in done.stdout
    subprocess.run(["bash", "-n"], input=done.stdout, text=True, check=True)


@pytest.mark.parametrize(
    ("script", "flags", "message"),
    [
        ("tpu.sh", [*TPU, "--workdir=runs/a", *TRAIN], "gs://BUCKET/RUN"),
        ("tpu.sh", [*TPU, "--workdir=gs://typo/a", *TRAIN], "gs://typo cannot be read"),
        ("tpu.sh", TPU, "name a config"),
        ("gke.sh", [*GKE, "--topology=a[$(touch x)]", *TRAIN], "like --topology=16x16"),
        ("slurm.sh", [*SLURM, "--node=2", *TRAIN], "unknown flag '--node'"),
        ("slurm.sh", [*SLURM, *TRAIN, "a\nEND"], "line break"),
    ],
)
def test_bad_flags_are_refused_before_anything_is_made(launch, script, flags, message):
    done, calls = launch(script, *flags)
    assert done.returncode == 1
    assert message in done.stderr
    assert all(call[1] == "storage" for call in calls)
