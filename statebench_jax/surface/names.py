"""Every name that programs may rely on, and where it lives. Paths are within the package."""

# What `statebench_jax.NAME` gives, and the module that defines it.
PUBLIC_NAMES = {
    "Mixer": "models.mixer",
    "Run": "runs.run",
    "StateBenchError": "errors",
    "audit": "rows.auditing",
    "check_mixer": "models.check",
    "dataset": "data.datasets",
    "evaluate": "runs.evaluating",
    "evaluate_chess": "companions.chess.benchmark",
    "evaluate_context": "companions.context.benchmark",
    "evaluate_function": "interop.evaluating",
    "evaluate_models": "llm.programs",
    "evaluate_teams": "companions.coordinate.benchmark",
    "export": "interop.exporting",
    "fit": "runs.fitting",
    "generate": "rows.generating",
    "get_config": "config",
    "inspect": "studies.inspecting",
    "load": "runs.loading",
    "mixer_from_step": "models.mixer",
    "plan": "studies.planning",
    "plan_sweep": "studies.sweep_planning",
    "report": "reports.page",
    "selftest": "studies.selftesting",
    "sweep": "studies.sweeping",
}
PUBLIC_MODULES = ("config", "errors", "ops", "tasks", "train")

# A module of an earlier release, and the module that it is now.
MOVED_MODULES = {
    "attempts": "runs.attempts",
    "commands.cell": "commands.sweep_worker",
    "commands.choosing": "commands.row_flags",
    "companions.chess.suite": "companions.chess.benchmark",
    "companions.context.suite": "companions.context.benchmark",
    "companions.coordinate.suite": "companions.coordinate.benchmark",
    "compile_cache": "cluster.compile_cache",
    "fitting": "runs.fitting",
    "hosts": "cluster.hosts",
    "hub": "storage.hub",
    "models.target": "models.platforms",
    "ops.delta_chunks": "ops.delta_algebra",
    "ops.delta_kernel": "ops.delta_tokamax",
    "ops.delta_scan": "ops.delta_chunked",
    "ops.split": "ops.sequence_parallel",
    "sharding": "cluster.sharding",
    "signals": "cluster.signals",
    "storage.folder": "config.run_folder",
    "storage.sweeps": "config.sweep_folder",
    "text_files": "storage.text_files",
    "training.penalties": "released.training",
    "training.signals": "cluster.signals",
    "user_code": "config.user_code",
}

# A module, and for each module that took some of its names, those names. "old=new" is a renaming.
MOVED_NAMES = {
    "companions.chess.summary": {"released.chess": "summarise"},
    "llm.suites": {
        "llm.sessions": "Requests",
        "released.sessions": "Session run_suite save",
        "results.evaluations": "Evaluation",
        "released.containers": "Scored",
    },
    "ops.delta_algebra": {
        "ops.delta_associative": "Affine compose scan_states",
        "released.delta_chunks": "Chunk as_affine outputs prepare",
    },
    "reports.tables": {
        "released.scoring": "comparison_table",
        "reports.tables": "suite_table=summary_table",
    },
    "runs": {
        "runs.evaluating": "evaluate",
        "runs.loading": "load weights_from",
        "runs.run": "Prediction Run",
    },
    "scoring.loop": {
        "released.containers": "Results",
        "scoring.programs": "score_cells warn_unfamiliar",
    },
    "scoring.metrics": {
        "released.scoring": "mark summarise",
        "results.curves": "REACHED reach",
        "results.intervals": "proportion wilson",
        "results.tallies": "METRICS",
    },
    "scoring.outcomes": {
        "released.scoring": "count_outcomes count_usage describe_outcomes outcome_of",
        "results.outcomes": "CUT_OFF FAILED OUTCOMES RIGHT TOO_LONG UNPARSED UNSCORED WRONG",
    },
    "scoring.paired": {
        "released.scoring": "compare comparison_lines comparison_text scores_of",
        "results.intervals": "mean_interval with_interval",
        "results.paired": "ALL LEVEL Score sign_flip_p",
    },
    "scoring.plot": {
        "released.scoring": "draw",
        "results.plots": "length_axis model_style to_png",
    },
    "scoring.summaries": {
        "released.scoring": "mean_text row tally",
        "results.plots": "chart",
        "results.summaries": "as_text",
    },
    "scoring.table": {"released.scoring": "as_html as_text by_condition rounding_notes"},
    "storage.results": {
        "released.result_files": "ARITHMETIC CELL CONDITION ResultFiles completed covers "
        "read_examples",
        "results.folder": "EXAMPLES PLOT TABLE to_csv",
    },
    "storage.suites": {
        "released.result_files": "Subject read_subject read_summary write_summary",
        "results.conditions": "PROGRAMS",
        "results.model_folder": "MODEL REPLIES SUMMARY",
        "results.summaries": "Summary",
    },
    "studies.costs": {"runs.memory": "evaluation_bytes training_bytes"},
    "studies.grids": {"studies.grids": "MOST_CELLS=MOST_RUNS SweepCell=SweepRun"},
    "studies.launching": {"studies.launching": "leave_chips_to_cells=leave_chips_to_runs"},
}
