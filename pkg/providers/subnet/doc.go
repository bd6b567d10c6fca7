// Package subnet holds Plumbline's decorators of the AWS provider's subnet.Provider. Each works alone.
package subnet
