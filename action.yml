name: Plumbline check
description: Find mistakes in Karpenter's NodePools and EC2NodeClasses, and plan them against a snapshot
branding: {icon: check-circle, color: blue}
inputs:
  paths:
    description: Files and folders to check, one a line. With "", the plugin is only put on the PATH
    default: .
  karpenter:
    description: The minor version of Karpenter to check against, in quotes, such as "1.14". By default, the newest
  ignore:
    description: Checks to silence, with commas between them
  instance-types:
    description: A file with the output of `aws ec2 describe-instance-types`, for a region other than us-east-1
  snapshot:
    description: A file made by `kubectl plumbline snapshot`. The paths are then also planned against it, in the job's summary
  plan-file:
    description: Also write that plan to this file, as Markdown
  sarif-file:
    description: Also write the findings to this file, as SARIF
  version:
    description: The release to run, such as v0.2.0. By default, the tag by which the action is named
  releases-url:
    description: Where releases are, each in a folder named after its tag
    default: https://github.com/plumbline/plumbline/releases/download
runs:
  using: composite
  steps:
    # Inputs reach the script as variables, so that nothing in them is run.
    - run: '"$GITHUB_ACTION_PATH/hack/action.sh"'
      shell: bash
      env:
        ACTION_REF: ${{ github.action_ref }}
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_KARPENTER: ${{ inputs.karpenter }}
        INPUT_IGNORE: ${{ inputs.ignore }}
        INPUT_INSTANCE_TYPES: ${{ inputs.instance-types }}
        INPUT_SNAPSHOT: ${{ inputs.snapshot }}
        INPUT_PLAN_FILE: ${{ inputs.plan-file }}
        INPUT_SARIF_FILE: ${{ inputs.sarif-file }}
        INPUT_VERSION: ${{ inputs.version }}
        INPUT_RELEASES_URL: ${{ inputs.releases-url }}
