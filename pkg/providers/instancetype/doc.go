// Package instancetype holds Plumbline's decorator of the AWS provider's instancetype.Provider.
package instancetype
