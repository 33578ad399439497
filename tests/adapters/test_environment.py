from mulligan.adapters.environment import exported


def test_likely_secrets_stay_behind_unless_they_are_named_or_sealed():
    secrets = {
        "HF_TOKEN": "hf_abc",
        "AWS_SECRET_ACCESS_KEY": "a/b+c",
        "PGPASSWORD": "hunter2",
        "DB": "pg://u:p@host",
    }
    plain = {
        "PATH": "/bin",
        "TOKENIZERS_PARALLELISM": "false",
        "KEY_FILE": "/etc/key",
        "KEYBOARD": "us",
        "URL": "http://h:80/a@b",
    }
    own = {
        "SLURM_JOB_ID": "1",
        "MULLIGAN_HOME": "/h",
        "TEMPORAL_API_KEY": "k",
        "PWD": "/here",
        "OLD": "\udce9",
    }
    sent = exported(secrets | plain | own, {"HF_TOKEN": "hf_abc"}, is_sealed=False)
    assert sent.variables == plain | {"HF_TOKEN": "hf_abc"}
    assert sent.withheld == ["AWS_SECRET_ACCESS_KEY", "DB", "PGPASSWORD"]
    assert exported(secrets | plain | own, {}, is_sealed=True) == (secrets | plain, [])


def test_what_a_node_set_for_a_job_does_not_pass_to_the_jobs_that_it_submits():
    own = '{"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1", "PGPASSWORD": null}'
    env = {
        "MULLIGAN_OWN_SETTINGS": own,
        "OMP_NUM_THREADS": "1",
        "MKL_NUM_THREADS": "8",
        "PGPASSWORD": "secret",
    }
    env["PYTHONPATH"] = "/lib/mulligan/activities/node/process/python_site:/mine"
    assert exported(env, {}, is_sealed=True).variables == {"MKL_NUM_THREADS": "8", "PYTHONPATH": "/mine"}
