PYTHON ?= $(firstword $(foreach name,python3 python3.13 python3.12 python3.11 python3.14,\
	$(shell $(name) -c 'import sys; sys.version_info >= (3, 11) and print("$(name)")' 2>/dev/null)))
VENV := .venv
BIN := $(VENV)/bin
INSTALL := $(BIN)/python -m pip install --quiet --disable-pip-version-check -c constraints.txt -e
TABLES := architectures coreml-fields coreml-profiles keras-names litert-profiles ncnn-profiles openvino-operators \
	ort-profiles pickle-names tensorflow-operators tflite-profiles tflite-schema torch-operators

.PHONY: run test lint bench screenshots constraints $(TABLES)

run: $(VENV)/.run
	$(BIN)/weighbridge serve --demo $(ARGS)

# The tests start hundreds of processes, which should not each compile the source, and often wait for them.
test: $(VENV)/.test
	PYTHONDONTWRITEBYTECODE= $(BIN)/pytest -n 4 --dist loadfile $(ARGS)

lint: $(VENV)/.lint
	$(BIN)/ruff check
	$(BIN)/ruff format --check
	$(BIN)/mypy
	$(BIN)/lint-imports

bench: $(VENV)/.test
	$(BIN)/python -m benchmarks $(ARGS)

screenshots: $(VENV)/.test
	$(BIN)/python docs/screenshots.py

constraints:
	uv pip compile --universal --python-version 3.11 --all-extras --no-header --no-annotate --quiet \
		pyproject.toml -o constraints.txt

# Each generated table is made by its real library, in an environment of its own.
architectures: LIBRARIES = -r tools/architectures/requirements.txt
coreml-fields coreml-profiles: LIBRARIES = coremltools
keras-names: LIBRARIES = tensorflow keras tf-keras
litert-profiles ncnn-profiles tflite-profiles: LIBRARIES = flatbuffers numpy
openvino-operators: LIBRARIES = --no-deps openvino
ort-profiles: LIBRARIES = onnx
pickle-names: LIBRARIES = scikit-learn pandas
tensorflow-operators: LIBRARIES = tensorflow
tflite-schema: LIBRARIES = ai-edge-litert
torch-operators: LIBRARIES = torch==2.13.0 numpy
$(TABLES):
	$(PYTHON) -m venv build/$@
	build/$@/bin/python -m pip install --quiet $(LIBRARIES)
	build/$@/bin/python -m tools.$(subst -,_,$@) $(ARGS)

$(BIN)/python:
	@test -n "$(PYTHON)" || { echo "Weighbridge needs Python 3.11 or newer. Name one: make PYTHON=..."; exit 1; }
	$(PYTHON) -m venv $(VENV) || { rm -rf $(VENV); exit 1; }

$(VENV)/.run: pyproject.toml constraints.txt | $(BIN)/python
	@echo "Installing Weighbridge into $(VENV). This takes a minute or two, once."
	$(INSTALL) .
	@touch $@

$(VENV)/.test: pyproject.toml constraints.txt | $(BIN)/python
	$(INSTALL) '.[test]'
	@touch $@ $(VENV)/.run

$(VENV)/.lint: $(VENV)/.test
	$(INSTALL) '.[test,lint]'
	@touch $@
