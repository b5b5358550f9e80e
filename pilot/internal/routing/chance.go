package routing

import (
	"iter"
	"math"
	"strconv"
	"strings"

	corev3 "github.com/envoyproxy/go-control-plane/envoy/config/core/v3"
	runtimev3 "github.com/envoyproxy/go-control-plane/envoy/service/runtime/v3"
	typev3 "github.com/envoyproxy/go-control-plane/envoy/type/v3"
	"google.golang.org/protobuf/types/known/structpb"

	"github.com/xdspilot/xdspilot/discovery"
	"github.com/xdspilot/xdspilot/pilot/internal/config"
)

// Envoy draws one random number for a request, and uses it for every runtime_fraction and
// for the weighted clusters. So these are not independent: of two routes with 30% and
// 50%, the second gets 20%.

// denominators are by [typev3.FractionalPercent_DenominatorType]. Each divides the next.
var denominators = [...]uint64{100, 10_000, 1_000_000}

// A draw is the set of those random numbers that lead down a way. For each denominator, it has a range for
// the number's remainder. The zero value is the empty set.
type draw [len(denominators)]struct{ from, to uint64 }

func anyDraw() (d draw) {
	for i, denominator := range denominators {
		d[i].to = denominator
	}
	return d
}

// split returns the numbers of d that fall inside a fraction, and the rest.
func (d draw) split(fraction *typev3.FractionalPercent) (inside, outside draw) {
	i, limit := min(int(fraction.GetDenominator()), len(d)-1), uint64(fraction.GetNumerator())
	inside, outside = d, d
	inside[i].to, outside[i].from = min(d[i].to, limit), max(d[i].from, limit)
	return inside, outside
}

// share returns the part of all numbers that d allows.
func (d draw) share() float64 { return d.shareWithin(0, 1, 1) }

// shareWithin returns the part of all numbers that d allows, and whose remainder by total is in a range.
func (d draw) shareWithin(from, to, total uint64) float64 {
	period := uint64(1)
	for i, allowed := range d {
		if allowed.from >= allowed.to {
			return 0
		} else if allowed != anyDraw()[i] {
			period = denominators[i]
		}
	}
	// Given its remainder by period, a number's remainder by total is any of those that
	// agree with it modulo their greatest common divisor.
	divisor := period
	for rest := total; rest != 0; {
		divisor, rest = rest, divisor%rest
	}
	var hits uint64
	for n := range period {
		if d.allows(n) {
			below := func(limit uint64) uint64 { return (limit + divisor - 1 - n%divisor) / divisor }
			hits += below(to) - below(from)
		}
	}
	return float64(hits) / float64(period*(total/divisor))
}

func (d draw) allows(n uint64) bool {
	for i, allowed := range d {
		if rest := n % denominators[i]; rest < allowed.from || rest >= allowed.to {
			return false
		}
	}
	return true
}

// split yields the index of each weight that gets some of w's requests, and w with that share.
func (t *tracer) split(w way, weights []uint64) iter.Seq2[int, way] {
	return func(yield func(int, way) bool) {
		var from, total uint64
		for _, weight := range weights {
			total += weight
		}
		for i, weight := range weights {
			if w.Share = w.draw.shareWithin(from, from+weight, total); t.full() || w.Share > 0 && !yield(i, w) {
				return
			}
			from += weight
		}
	}
}

// fractionOf returns a fraction as the runtime has it.
func (t *tracer) fractionOf(f *corev3.RuntimeFractionalPercent) *typev3.FractionalPercent {
	value := t.runtimeValue(f.GetRuntimeKey())
	if value == nil {
		return f.GetDefaultValue()
	}
	if fields := value.GetStructValue().GetFields(); fields != nil {
		denominator := typev3.FractionalPercent_DenominatorType_value[strings.ToUpper(fields["denominator"].GetStringValue())]
		return &typev3.FractionalPercent{Numerator: uint32(wholeNumber(fields["numerator"], 0)), Denominator: typev3.FractionalPercent_DenominatorType(denominator)}
	}
	return &typev3.FractionalPercent{Numerator: uint32(min(wholeNumber(value, 0), 100))} // a plain number is a percentage
}

// runtimeValue returns what a layer from this server has for a key, or nil. The proxy's
// other layers are out of sight, so it notes what it has assumed.
func (t *tracer) runtimeValue(key string) *structpb.Value {
	if key == "" {
		return nil
	}
	for r := range t.snapshot.All(discovery.Runtime) {
		if value := config.NestedValue(decode[*runtimev3.Runtime](r).GetLayer(), key); value != nil {
			t.note("The runtime key %s is taken from the layer %s (%s). Another layer of the proxy may override it.", key, r.Key().Name, place{resource: r}.origin())
			return value
		}
	}
	t.note("The runtime key %s is taken to have its default. A layer in the proxy's bootstrap, or its admin interface, may override it.", key)
	return nil
}

func wholeNumber(v *structpb.Value, fallback uint64) uint64 {
	if number, ok := v.GetKind().(*structpb.Value_NumberValue); ok && number.NumberValue >= 0 {
		return uint64(min(number.NumberValue, math.MaxUint32))
	}
	if number, err := strconv.ParseUint(v.GetStringValue(), 10, 32); err == nil {
		return number
	}
	return fallback
}
