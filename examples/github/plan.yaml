# Checks a pull request's manifests, and comments with the nodes that merging it would replace. See docs/ci.md.
name: Karpenter
on:
  pull_request:
    paths: [nodes/**]
permissions:
  contents: read
  pull-requests: write
  id-token: write
jobs:
  plan:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: plumbline/plumbline@v0.2.0
        with:
          paths: nodes
      # Any way of getting a kubeconfig will do. The role needs only the rules in docs/plan.md.
      - uses: aws-actions/configure-aws-credentials@v5
        with:
          role-to-assume: ${{ vars.PLAN_ROLE }}
          aws-region: ${{ vars.AWS_REGION }}
      - run: aws eks update-kubeconfig --name "$CLUSTER"
        env:
          CLUSTER: ${{ vars.CLUSTER }}
      - name: Comment with the plan
        # Exit code 1 means that nodes would be replaced, which is for the reviewer to judge.
        run: |
          kubectl-plumbline plan -f nodes --changes-only -o markdown >plan.md || [ $? -eq 1 ]
          gh pr comment "$PULL_REQUEST" --body-file plan.md --edit-last --create-if-none
        env:
          GH_TOKEN: ${{ github.token }}
          PULL_REQUEST: ${{ github.event.pull_request.number }}
