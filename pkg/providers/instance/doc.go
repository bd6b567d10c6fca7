// Package instance holds Plumbline's decorators of the AWS provider's instance.Provider. Each works alone. Give the one
// decorated provider to all of its users, or there will be two instance caches.
package instance
