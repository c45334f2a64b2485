# Every target does its own set-up, from Python 3.11 or newer, make and git.
PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
HEAVY := .venv/.heavy
GUEST := .venv/guest
GCLOUD := .venv/gcloud
CHROMIUM ?= chromium
FIREFOX ?= firefox-esr
TORCH ?= torch==2.13.0+cpu
# Files run three or four at a time even on two cores, as many tests wait for a lease or a limit.
BY_FILE := --dist loadfile --no-loadscope-reorder -p long_files_first
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: demo test test-heavy test-all lint install constraints compiler chromium firefox gcloud iproute2 qemu torch clean

demo: $(READY)
	@$(BIN)/podyard demo

test: $(READY) compiler
	$(BIN)/pytest -m "not heavy" -n 3 $(BY_FILE)

test-heavy: $(HEAVY) compiler chromium firefox gcloud iproute2 qemu torch
	$(BIN)/pytest -m heavy --timeout 600 -n 4 $(BY_FILE)

test-all: test test-heavy

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

install: $(READY)

$(READY): pyproject.toml constraints.txt
	@$(PYTHON) -c 'import sys; sys.exit(sys.version_info < (3, 11) and "Podyard needs Python 3.11 or newer: try make PYTHON=python3.12")'
	@echo "Installing Podyard and its dependencies into .venv"
	@$(PYTHON) -m venv .venv
	@$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev]"
	@$(BIN)/python -m compileall -q shared services deploy # As pip does for a wheel.
	@touch $@

$(HEAVY): $(READY)
	@$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt -e ".[dev,heavy]"
	@touch $@

# The tests compile stand-ins for NVIDIA's libraries.
compiler:
	@command -v cc >/dev/null || { \
		command -v apt-get >/dev/null || { echo "Install a C compiler."; exit 1; }; \
		echo "Installing Debian's gcc package"; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends gcc libc6-dev >/dev/null; }

# The console's tests drive it. It needs too many libraries to unpack into a cache.
chromium:
	@command -v "$(CHROMIUM)" >/dev/null || { \
		command -v apt-get >/dev/null || { echo "Install Chromium, or set CHROMIUM to Chrome's path."; exit 1; }; \
		echo "Installing Debian's chromium package"; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends chromium fonts-dejavu-core >/dev/null; }

# They drive this too, by its own protocol, so it needs no driver.
firefox:
	@command -v "$(FIREFOX)" >/dev/null || command -v firefox >/dev/null || { \
		command -v apt-get >/dev/null || { echo "Install Firefox, or set FIREFOX to its path."; exit 1; }; \
		echo "Installing Debian's firefox-esr package"; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends firefox-esr fonts-dejavu-core >/dev/null; }

# Google's own, which a test points at a yard. It cannot be moved once it is installed.
gcloud: $(READY)
	@[ -x $(GCLOUD)/bin/gcloud ] || { \
		command -v micromamba >/dev/null || { \
			echo "There is no micromamba to install gcloud with, so its test will be skipped unless gcloud is on the PATH."; exit; }; \
		echo "Installing conda-forge's google-cloud-sdk package into $(GCLOUD)"; \
		rm -rf $(GCLOUD) && micromamba create -y -p "$(CURDIR)/$(GCLOUD)" -c conda-forge google-cloud-sdk=588 >/dev/null || { \
			rm -rf $(GCLOUD); exit 1; }; }

# The tests of partitions make their networks with it.
iproute2:
	@PATH="$$PATH:/usr/sbin:/sbin" command -v ip >/dev/null || { \
		command -v apt-get >/dev/null || { echo "Install iproute2."; exit 1; }; \
		echo "Installing Debian's iproute2 package"; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends iproute2 >/dev/null; }

# The test of cgroup v2 boots Debian's kernel in it, on x86-64. The kernel and busybox are only
# unpacked, so what this machine boots does not change.
qemu: $(READY)
	@[ "$$(uname -m)" = x86_64 ] && grep -qsx ID=debian /etc/os-release || { \
		echo "The test of cgroup v2 needs Debian on x86-64, and will be skipped."; exit; }; \
	command -v qemu-system-x86_64 >/dev/null || { \
		echo "Installing Debian's qemu-system-x86 package"; \
		$(AS_ROOT) apt-get update -qq && \
		$(AS_ROOT) env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends qemu-system-x86 >/dev/null; } || exit; \
	[ -d $(GUEST) ] || { \
		echo "Unpacking Debian's kernel and busybox into $(GUEST)"; \
		$(AS_ROOT) apt-get update -qq && rm -rf $(GUEST).new && mkdir $(GUEST).new && ( cd $(GUEST).new && \
		apt-get download -qq busybox-static $$(apt-cache depends linux-image-amd64 | awk '/Depends/ { print $$2 }') && \
		for each in *.deb; do dpkg-deb -x $$each . && rm $$each || exit; done ) && mv $(GUEST).new $(GUEST); }

# A peer in the kernel benchmark. PyPI's build for Linux brings several GB of CUDA, so only a CPU
# build is taken, where pip is set up to find one.
torch: $(HEAVY)
	@$(BIN)/python -c 'import torch' 2>/dev/null || \
		$(BIN)/pip install --quiet --disable-pip-version-check -c constraints.txt "$(TORCH)" || \
		echo "pip could not install $(TORCH), so the tests beside PyTorch will be skipped."

# Pins what is installed now. Run it after changing a dependency.
constraints: $(HEAVY)
	$(BIN)/pip freeze --exclude-editable --exclude torch > constraints.txt

clean:
	rm -rf .venv dist
