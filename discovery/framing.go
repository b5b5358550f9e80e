package discovery

// framing is how a response spells its resources.
type framing uint8

const (
	stateOfTheWorld framing = iota
	delta

	numFramings
)

const wildcardName = "*"
