PYTHON ?= python3
BIN := .venv/bin
SOURCES := $(sort $(shell find engine activities adapters workflows client worker web testing cli -name '*.py') $(wildcard web/static/* web/templates/*))

# Every attempt and command starts Python, which would otherwise compile our modules each time.
unexport PYTHONDONTWRITEBYTECODE

.PHONY: install check test test-features test-oracle test-integrations test-slurm test-slurm-clients test-pilots test-upgrade test-scale test-tutorial test-kubernetes test-cgroup2 test-kubelet demo bench chaos

# A strict editable install links each file, so it is made again when the list of files changes.
install: .venv/dependencies
	@echo '$(SOURCES)' | cmp -s - .venv/sources && test -d build || { \
	  $(BIN)/pip install --quiet --no-deps --editable . --config-settings editable_mode=strict && \
	  echo '$(SOURCES)' > .venv/sources; }

.venv/dependencies: pyproject.toml
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --quiet --editable '.[dev,kubernetes]' --config-settings editable_mode=strict
	@echo '$(SOURCES)' > .venv/sources
	@touch $@

check: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-logo

test: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile

test-features: install
	$(BIN)/pytest --numprocesses 3 --dist loadfile tests/e2e/check_*.py

# EXAMPLES=500 runs more than the first few, and FIRST_EXAMPLE says where to start.
test-oracle: install
	$(BIN)/pytest --numprocesses 2 tests/oracle/check_*.py

test-integrations: install .venv/integrations
	$(BIN)/pytest --numprocesses 3 --dist loadfile tests/integrations/check_*.py

.venv/integrations: .venv/dependencies
	$(BIN)/pip install --quiet --editable '.[integrations]' --config-settings editable_mode=strict
	@touch $@

.PHONY: slurm-packages
slurm-packages:
	dpkg-query --show --showformat '$${db:Status-Status}\n' $(SLURM_PACKAGES) 2>&1 | sort -u | paste -s | grep -qx installed || { \
	  apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends $(SLURM_PACKAGES); }

# These three need root on Debian. They run on two machines that are made of namespaces.
test-slurm: install slurm-packages
	$(BIN)/pytest --numprocesses 2 --dist loadfile tests/slurm/check_against_slurm.py tests/slurm/check_on_a_fleet.py

test-slurm-clients: install slurm-packages .venv/slurm-clients/installed
	$(BIN)/pytest --numprocesses 2 tests/slurm/check_clients.py

test-pilots: install slurm-packages .venv/integrations
	$(BIN)/pytest --numprocesses 4 --dist worksteal tests/pilots/check_*.py

SLURM_PACKAGES := slurm-wlm slurmdbd munge mariadb-server environment-modules iproute2 gcc \
  openmpi-bin libopenmpi-dev mpich libmpich-dev openssh-server openssh-client

.venv/slurm-clients/installed: .venv/dependencies
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet 'pip>=25.1'
	$(@D)/bin/pip install --quiet --group slurm-clients
	@touch $@

# It installs each past release from git history, so it needs a full clone.
test-upgrade: install
	$(BIN)/pytest --numprocesses 2 tests/upgrade/check_*.py

test-scale: install
	$(BIN)/pytest tests/scale/check_*.py

test-tutorial: install
	$(BIN)/pytest tests/tutorial/check_*.py

# It installs conda-forge's etcd and Kubernetes into your cache, and starts them on loopback. No kubelet runs.
test-kubernetes: install
	$(BIN)/pytest tests/cluster/check_*.py

# Boots Debian's kernel under QEMU, with this machine's systemd. It needs Debian on x86-64, with the packages in .ci/run.
test-cgroup2: install
	$(BIN)/python -m compileall -q build
	$(BIN)/pytest --verbose --capture no --durations 5 --timeout 1800 tests/cgroup2/check_*.py

# Likewise, with conda-forge's kubelet and Debian's containerd in the guest. With RECORD=1 it rewrites tests/engine/pods/reported.
test-kubelet: install
	$(BIN)/python -m compileall -q build
	$(BIN)/pytest --verbose --capture no --timeout 1800 tests/kubelet/check_*.py

demo: install
	$(BIN)/python examples/demo.py

SEEDS ?= 1
chaos: install
	cd tests && ../$(BIN)/python -m chaos $(SEEDS)

# Part realPrograms also needs javac, node and samtools on PATH.
.venv/bench: .venv/integrations
	$(BIN)/pip install --quiet --editable '.[bench]' --config-settings editable_mode=strict
	@touch $@

bench: install .venv/bench $(if $(filter pilots,$(or $(PARTS),pilots)),slurm-packages .venv/slurm-clients/installed)
	$(if $(PARTS),,$(BIN)/python benchmarks/placement.py)
	$(BIN)/python benchmarks/jobs.py --json build/bench.json --chart build/bench.png $(PARTS)
