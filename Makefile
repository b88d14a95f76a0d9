PYTHON ?= python3
BIN := .venv/bin
# Python would take any folder named rayolo in the working directory, such as this clone, before an editable install.
ON_PATH = echo '$(CURDIR)/pipelines' > "$$($(BIN)/python -c 'import site; print(site.getsitepackages()[0])')/rayolo.pth"
# Most tests use one core or wait for a server. A file stays in one process, since its tests share their Ray or stack.
IN_PARALLEL := --numprocesses 2 --dist loadfile --no-loadscope-reorder

.PHONY: demo test lint reference

demo: .venv/installed
	$(BIN)/rayolo demo

test: .venv/installed-for-tests
	RAYOLO_TEST_OPENCV4=$(CURDIR)/.venv/opencv4 $(TEST_PREFIX) $(BIN)/python -m pytest $(IN_PARALLEL) $(PYTEST_ARGS)

lint: .venv/installed-for-tests
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

reference: .venv/installed
	$(BIN)/python -m rayolo.cli.reference > docs/reference.md

$(BIN)/python:
	$(PYTHON) -m venv .venv

.venv/installed: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable .
	$(ON_PATH)
	touch $@

# OpenCV 4 has the independent Darknet reader that OpenCV 5 dropped, so one test needs it apart.
.venv/installed-for-tests: pyproject.toml | $(BIN)/python
	$(BIN)/python -m pip install --quiet --editable '.[dev,onnx,server]'
	$(ON_PATH)
	$(BIN)/python -m pip install --quiet --no-deps --upgrade --target .venv/opencv4 'opencv-python-headless<5'
	touch $@ .venv/installed
