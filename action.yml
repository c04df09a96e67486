name: Ordeal
description: Installs Ordeal, runs it, and puts its summary on the job's page.
inputs:
  run:
    description: What follows `ordeal`, split at spaces. Leave it empty to install only.
    default: verify --ci
  version:
    description: The release to install. By default, the one that `uses` names.
  working-directory:
    description: The folder with ordeal.toml.
    default: .
  reports:
    description: The folder that gets report.html, junit.xml and summary.md.
    default: ordeal-reports
runs:
  using: composite
  steps:
    - shell: bash
      env:
        VERSION: ${{ inputs.version || github.action_ref }}
        REPOSITORY: ${{ github.action_repository }}
      run: |
        sh "$GITHUB_ACTION_PATH/install.sh" "$GITHUB_SERVER_URL/$REPOSITORY/releases/download/v${VERSION#v}" "$VERSION" "$RUNNER_TEMP/ordeal"
        echo "$RUNNER_TEMP/ordeal" >> "$GITHUB_PATH"
    - if: inputs.run != ''
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        ARGUMENTS: ${{ inputs.run }}
        REPORTS: ${{ inputs.reports }}
      run: |
        read -ra words <<< "$ARGUMENTS"
        code=0
        ordeal "${words[@]}" --html "$REPORTS/report.html" --junit "$REPORTS/junit.xml" --markdown "$REPORTS/summary.md" || code=$?
        [ ! -f "$REPORTS/summary.md" ] || cat "$REPORTS/summary.md" >> "$GITHUB_STEP_SUMMARY"
        exit "$code"
