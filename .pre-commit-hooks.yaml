# Both check whole folders and not only the changed files, since a pool is judged together with its class.
- id: plumbline-check
  name: Check Karpenter's manifests
  description: Builds the plugin, which takes minutes the first time, and runs `check -f`
  language: golang
  entry: kubectl-plumbline check
  args: [-f, .]
  pass_filenames: false
  types_or: [yaml, json]
- id: plumbline-check-installed
  name: Check Karpenter's manifests
  description: Runs `check -f` with the plugin that is on the PATH
  language: system
  entry: kubectl-plumbline check
  args: [-f, .]
  pass_filenames: false
  types_or: [yaml, json]
