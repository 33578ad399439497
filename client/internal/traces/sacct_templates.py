"""Works out a Slurm job's template, since pipelines and `--wrap` give names that say too much or nothing."""

import re

from mulligan.engine.spec.default_template import default_template, nextflow_process

# Snakemake's generic executor names a job after its script.
_SNAKEJOB = re.compile(r"snakejob\.(.+)\.\d+\.sh")
# Snakemake's Slurm plugin gives all the jobs of a run one name, and puts the rule in a comment.
_RUN_ID = re.compile(r"(.+_)?[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_RULE = re.compile(r"rule_(\S+?)(?:_wildcards_|['\"\s]|$)")
_COMMENT_FLAG = re.compile(r"--comment[ =]['\"]?(\S+)")
_WRAPPED = re.compile(r"--wrap[ =](.*)", re.DOTALL)
_SOME_RULE = "snakemake"

# The templates that unrelated jobs share, for want of anything better.
CATCH_ALLS = (_SOME_RULE, "wrap", "sbatch", "unnamed")


def template_of(name: str, comment: str, submit_line: str) -> str:
    if process := nextflow_process(name):
        return process
    if found := _SNAKEJOB.fullmatch(name):
        return found[1]
    if _RUN_ID.fullmatch(name):
        flag = _COMMENT_FLAG.search(submit_line)
        rule = _RULE.match(comment) or (flag and _RULE.match(flag[1]))
        return rule[1] if rule else _SOME_RULE
    if name == "wrap" and (command := _WRAPPED.search(submit_line)):
        return default_template(name, [command[1]])
    return name or "unnamed"
