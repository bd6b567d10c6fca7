// Package intercept holds the decorators by which the explainer learns what Karpenter does not store: what its scheduler
// says of each pod, and why EC2 refused a launch. They pass everything on unchanged, and never make a caller wait.
package intercept
