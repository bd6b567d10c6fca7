package zones

import "regexp"

// The patterns also fit Local and Wavelength Zones: us-west-2-lax-1a is usw2-lax1-az1.
var (
	regionPattern = regexp.MustCompile(`^[a-z]+(-[a-z]+)+-[0-9]+`)
	namePattern   = regexp.MustCompile(regionPattern.String() + `([a-z]|-[a-z0-9-]+)$`)
	idPattern     = regexp.MustCompile(`^[a-z]+[0-9]+(-[a-z0-9]+)*-[a-z]+[0-9]+$`)
)

// IsName reports whether a value has the form of a zone name.
func IsName(value string) bool { return namePattern.MatchString(value) }

// IsID reports whether a value has the form of an AZ ID.
func IsID(value string) bool { return idPattern.MatchString(value) }

// Region returns the region that a zone's name starts with, or "".
func Region(name string) string { return regionPattern.FindString(name) }
