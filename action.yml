name: Weighbridge
description: Audit model files, and fail the job if they should not ship.
branding:
  icon: check-square
  color: blue

inputs:
  path:
    description: Model files, folders or archives, one on each line.
    required: true
  model:
    description: The model's name on the server. Without it, the audit runs in the job and no server is needed.
    default: ""
  url:
    description: The server's address.
    default: ""
  token:
    description: A token with the upload scope.
    default: ""
  version:
    description: The model's version. By default, its next number.
    default: ""
  policy:
    description: A policy file. By default, weighbridge.toml if there is one.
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
      uses: actions/setup-python@v5
      with:
        python-version: "3.13"
        update-environment: false
    - name: Install Weighbridge
      shell: bash
      env:
        PYTHON: ${{ steps.python.outputs.python-path }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/weighbridge"
        "$RUNNER_TEMP/weighbridge/bin/pip" install --quiet -c "$GITHUB_ACTION_PATH/constraints.txt" "$GITHUB_ACTION_PATH"
    - id: audit
      name: Audit
      shell: bash
      env:
        PATHS: ${{ inputs.path }}
        MODEL: ${{ inputs.model }}
        VERSION: ${{ inputs.version }}
        POLICY: ${{ inputs.policy }}
        OUTPUTS: ${{ inputs.output }}
        WEIGHBRIDGE_URL: ${{ inputs.url || env.WEIGHBRIDGE_URL }}
        WEIGHBRIDGE_TOKEN: ${{ inputs.token || env.WEIGHBRIDGE_TOKEN }}
      run: |
        arguments=(check)
        if [ -n "$MODEL" ]; then arguments=(upload "--model=$MODEL" "--version=$VERSION"); fi
        if [ -n "$POLICY" ]; then arguments+=("--policy=$POLICY"); fi
        while read -r line; do if [ -n "$line" ]; then arguments+=("--output=$line"); fi; done <<< "$OUTPUTS"
        arguments+=(--)
        while read -r line; do if [ -n "$line" ]; then arguments+=("$line"); fi; done <<< "$PATHS"
        status=0
        "$RUNNER_TEMP/weighbridge/bin/weighbridge" "${arguments[@]}" || status=$?
        case $status in
          0) echo verdict=pass >> "$GITHUB_OUTPUT" ;;
          1) echo verdict=fail >> "$GITHUB_OUTPUT" ;;
        esac
        exit $status
