package text

import "regexp"

// unparsedUserData matches upstream's errors for user data that it cannot parse. They have no type, and go on to quote
// a line of it, or a whole MIME part.
var unparsedUserData = regexp.MustCompile(`(?is)((parsing custom|unreadable|invalid|constructing toml) user ?data|user data does not define).*`)

// QuotesUserData tells whether a message of Karpenter's may hold some of a class's user data.
func QuotesUserData(message string) bool { return unparsedUserData.MatchString(message) }

// WithoutUserData cuts such a message short.
func WithoutUserData(message string) string {
	return unparsedUserData.ReplaceAllLiteralString(message, "spec.userData does not parse; 'kubectl plumbline check' says why")
}
