package pushqueue_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/xdspilot/xdspilot/pushqueue"
)

// A burst of changes becomes one push to each proxy, which keeps its reasons.
func Example() {
	merge := func(older, newer []string) []string { return slices.Concat(older, newer) }

	pushes := pushqueue.NewQueue(pushqueue.QueueConfig{Workers: 1}, merge,
		func(_ context.Context, proxy string, reasons []string) error {
			fmt.Println("push to", proxy, "for", reasons)
			return nil
		})
	changes := pushqueue.NewDebouncer(pushqueue.DebounceConfig{Quiet: time.Minute}, merge,
		func(reasons []string) {
			pushes.Add("edge-1", reasons, pushqueue.Normal)
			pushes.Add("edge-2", reasons, pushqueue.Normal)
		})

	changes.Add([]string{"routes.yaml"})
	changes.Add([]string{"clusters.yaml"})

	changes.Close()
	if err := pushes.Shutdown(context.Background()); err != nil {
		fmt.Println(err)
	}
	// Output:
	// push to edge-1 for [routes.yaml clusters.yaml]
	// push to edge-2 for [routes.yaml clusters.yaml]
}

func ExampleSemaphore() {
	slots := pushqueue.NewSemaphore(1)
	if slots.Acquire(context.Background()) == nil {
		fmt.Println("a second slot:", slots.TryAcquire())
		slots.Release()
	}
	// Output: a second slot: false
}
