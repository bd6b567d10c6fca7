// Package cloudprovider holds Plumbline's decorators of Karpenter's CloudProvider. Each works alone, and returns what
// it is given except where its comment says otherwise.
package cloudprovider
