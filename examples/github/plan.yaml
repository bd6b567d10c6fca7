# Checks a pull request's manifests, and comments with the nodes that merging it would replace. See docs/ci.md.
name: Karpenter
on:
  pull_request:
    paths: [nodes/**]
permissions:
  contents: read
  pull-requests: write
  id-token: write
# A plan of an older push must not overwrite that of a newer one.
concurrency:
  group: ${{ github.workflow }}-${{ github.event.pull_request.number }}
  cancel-in-progress: true
jobs:
  plan:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: plumbline/plumbline@v0.2.0
        with:
          paths: nodes
      # Any way of getting a kubeconfig will do. The role needs only the rules in docs/cli.md.
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.PLAN_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: aws eks update-kubeconfig --name "$CLUSTER"
        env:
          CLUSTER: ${{ vars.CLUSTER }}
      - name: Comment with the plan
        # The marker tells this job's comment from those of other workflows, which have the same author.
        # Exit code 1 means that nodes would be replaced, which is for the reviewer to judge.
        run: |
          export MARKER="<!-- plumbline plan: $GITHUB_WORKFLOW, $GITHUB_JOB, $CLUSTER -->"
          echo "$MARKER" >plan.md
          kubectl-plumbline plan -f nodes --changes-only -o markdown >>plan.md || [ $? -eq 1 ]
          ours=$(gh api --paginate "repos/$GITHUB_REPOSITORY/issues/$PULL_REQUEST/comments" \
            --jq '.[] | select(.user.login == "github-actions[bot]" and (.body | startswith(env.MARKER))) | .id')
          if [ -n "$ours" ]; then
            gh api --silent --method PATCH "repos/$GITHUB_REPOSITORY/issues/comments/$(head -n 1 <<<"$ours")" --field body=@plan.md
          else
            gh pr comment "$PULL_REQUEST" --body-file plan.md
          fi
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
          CLUSTER: ${{ vars.CLUSTER }}
