name: gpudoctor
description: Fails the job, with the root cause, unless this runner's GPU will run it.
branding:
  icon: activity
  color: green

inputs:
  path:
    description: A project to check against the runner.
    default: ""
  args:
    description: More arguments for `gpudoctor check`, such as `--require torch --min-gpus 2`.
    default: ""
  junit:
    description: A file to write the JUnit report to.
    default: ""
  sarif:
    description: A file to write the SARIF report to.
    default: ""
  installer-python:
    description: The Python 3.11+ that runs gpudoctor itself. The job's own environment is the one examined.
    default: python3

runs:
  using: composite
  steps:
    - name: Install gpudoctor apart from the job's environment
      shell: bash
      env:
        INSTALLER_PYTHON: ${{ inputs.installer-python }}
      run: |
        "$INSTALLER_PYTHON" -m venv "$RUNNER_TEMP/gpudoctor"
        "$RUNNER_TEMP/gpudoctor/bin/pip" install --quiet "$GITHUB_ACTION_PATH"
    - name: Check the GPU
      shell: bash
      env:
        PROJECT: ${{ inputs.path }}
        ARGS: ${{ inputs.args }}
        JUNIT: ${{ inputs.junit }}
        SARIF: ${{ inputs.sarif }}
      run: |
        words=(--format github --output "markdown=$GITHUB_STEP_SUMMARY")
        if [ -n "$JUNIT" ]; then words+=(--output "junit=$JUNIT"); fi
        if [ -n "$SARIF" ]; then words+=(--output "sarif=$SARIF"); fi
        # xargs honours quotes in the arguments, and expands nothing. A backslash may continue a line.
        printf '%s\n' "$ARGS" | sed -E 's/\\?\r?$//; s/ \\ / /g' |
          xargs -r printf '%s\0' >"$RUNNER_TEMP/gpudoctor-args"
        mapfile -d '' -O "${#words[@]}" words <"$RUNNER_TEMP/gpudoctor-args"
        if [ -n "$PROJECT" ]; then words+=(-- "$PROJECT"); fi
        "$RUNNER_TEMP/gpudoctor/bin/gpudoctor" check "${words[@]}"
