package traffic

import (
	"reflect"
	"testing"

	"github.com/xdspilot/xdspilot/pilot/internal/api"
)

func TestAPlotSetsTheCanariesBesideTheRest(t *testing.T) {
	failing := func(n float64) counts { return counts{requests: 200, serverErrors: n} }
	wave, errors := &totals{Doublings: 1}, comparison{scope: wholeProxy, signal: signals[0]}
	*wave.Canaries.series(wholeProxy) = series{Usual: failing(1), Intervals: []counts{failing(2), {}, failing(50)}}

	want := &api.Plot{Unit: "%", Canaries: [][2]float64{{2, 1}, {6, 25}}, Others: [][2]float64{{2, 0.5}, {4, 0.5}, {6, 0.5}}, Before: true}
	if got := wave.plot(errors); !reflect.DeepEqual(got, want) {
		t.Errorf("with no others: got %+v, want %+v", got, want)
	}
	wave.Others.series(wholeProxy).Intervals = []counts{failing(0), failing(4)}
	want.Others, want.Before = [][2]float64{{2, 0}, {4, 2}}, false
	if got := wave.plot(errors); !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}
