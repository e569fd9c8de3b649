name: Weighbridge
description: Audit model files, and fail the job if they should not ship.
branding:
  icon: check-square
  color: blue

inputs:
  path:
    description: Model files, folders, archives, or hf://, s3:// or models:/ addresses, one on each line.
    required: true
  model:
    description: The model's name on the server. Without it, the audit runs in the job and no server is needed.
    default: ""
  url:
    description: The server's address.
    default: ""
  token:
    description: A token with the upload scope. Runs from forks and Dependabot get no secrets, so they audit the model in the job.
    default: ""
  version:
    description: The model's version. By default, its next number.
    default: ""
  branch:
    description: The branch to record. By default, the branch of the run. A run for a tag has none.
    default: ""
  pull-request:
    description: true or false. A pull request never becomes the baseline. By default, read from the run's event.
    default: ""
  policy:
    description: A policy file. By default, weighbridge.toml if there is one.
    default: ""
  target:
    description: Runtimes that must load the model, such as onnxruntime@1.17, one on each line.
    default: ""
  exclude:
    description: Files to leave out, by patterns as in .gitignore, one on each line.
    default: ""
  output:
    description: Report files to write, one on each line, such as report.sarif.
    default: ""

outputs:
  verdict:
    description: pass or fail. Empty if there was no verdict.
    value: ${{ steps.audit.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: python
      uses: actions/setup-python@v7
      with:
        python-version: "3.13"
        update-environment: false
    - id: install
      name: Install Weighbridge
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
        PATHS: ${{ inputs.path }}
      run: |
        # The job's own Python is left as it is, so this one is told where its shared library is.
        if [ "$RUNNER_OS" = Linux ]; then
          export LD_LIBRARY_PATH="${PYTHON%/bin/*}/lib${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}"
        fi
        "$PYTHON" -m venv "$RUNNER_TEMP/weighbridge"
        programs="$RUNNER_TEMP/weighbridge/bin"
        if [ ! -d "$programs" ]; then programs="$RUNNER_TEMP/weighbridge/Scripts"; fi
        extras=""
        if [[ $PATHS = *hf://* ]]; then extras+=,hf; fi
        if [[ $PATHS = *models:/* ]]; then extras+=,mlflow; fi
        # MLflow may keep its files on S3.
        if [[ $PATHS = *s3://* || $PATHS = *models:/* ]]; then extras+=,s3; fi
        "$programs/python" -m pip install --quiet -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH/slim${extras:+[${extras#,}]}"
        printf '%s\n' "command=$programs/weighbridge" "library-path=$LD_LIBRARY_PATH" >> "$GITHUB_OUTPUT"
    - id: audit
      name: Audit
      shell: bash
      env:
        COMMAND: ${{ steps.install.outputs.command }}
        LD_LIBRARY_PATH: ${{ steps.install.outputs.library-path }}
        ACTOR: ${{ github.actor }}
        REPOSITORY: ${{ github.repository }}
        HEAD_REPOSITORY: ${{ github.event.pull_request.head.repo.full_name || github.repository }}
        PATHS: ${{ inputs.path }}
        MODEL: ${{ inputs.model }}
        VERSION: ${{ inputs.version }}
        BRANCH: ${{ inputs.branch }}
        PULL_REQUEST: ${{ inputs.pull-request }}
        POLICY: ${{ inputs.policy }}
        TARGETS: ${{ inputs.target }}
        EXCLUDE: ${{ inputs.exclude }}
        OUTPUTS: ${{ inputs.output }}
        WEIGHBRIDGE_URL: ${{ inputs.url || env.WEIGHBRIDGE_URL }}
        WEIGHBRIDGE_TOKEN: ${{ inputs.token || env.WEIGHBRIDGE_TOKEN }}
      run: |
        arguments=(upload "--model=$MODEL" "--version=$VERSION" "--branch=$BRANCH")
        case $PULL_REQUEST in
          true) arguments+=(--pull-request) ;;
          false) arguments+=(--no-pull-request) ;;
          "") ;;
          *) echo "::error::The input pull-request must be true or false."; exit 2 ;;
        esac
        if [ -z "$MODEL" ]; then
          arguments=(check)
        elif [ -z "$WEIGHBRIDGE_TOKEN" ] && [[ $HEAD_REPOSITORY != "$REPOSITORY" || $ACTOR == "dependabot[bot]" ]]; then
          echo "::notice::This run gets no secrets, so the model is audited here, without the server's policy and baseline."
          arguments=(check)
        fi
        if [ -n "$POLICY" ]; then arguments+=("--policy=$POLICY"); fi
        while read -r line; do if [ -n "$line" ]; then arguments+=("--output=$line"); fi; done <<< "$OUTPUTS"
        while read -r line; do if [ -n "$line" ]; then arguments+=("--exclude=$line"); fi; done <<< "$EXCLUDE"
        while read -r line; do if [ -n "$line" ]; then arguments+=("--target=$line"); fi; done <<< "$TARGETS"
        arguments+=(--)
        while read -r line; do if [ -n "$line" ]; then arguments+=("$line"); fi; done <<< "$PATHS"
        status=0
        "$COMMAND" "${arguments[@]}" || status=$?
        case $status in
          0) echo verdict=pass >> "$GITHUB_OUTPUT" ;;
          1) echo verdict=fail >> "$GITHUB_OUTPUT" ;;
        esac
        exit $status
