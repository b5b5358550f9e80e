package check

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/xdspilot/xdspilot/tests/harness"
)

// Envoy reads its resources from a file here, so that nothing holds an edit back.
func TestInPlaceAgreesWithARunningEnvoy(t *testing.T) {
	filter := func(fields string) string {
		return strings.Replace(withFilters(`{name: f, typed_config: {"@type": $T.filters.http.`+fields+"}}, $Router"), "/web", "$DIR/web.sock", 1)
	}
	const manager = "manager_config: {id: m, thread_pool: {thread_count: 1}}"
	for name, template := range map[string]string{
		"DNS cache":        filter("dynamic_forward_proxy.v3.FilterConfig, dns_cache_config: {name: NAME, max_hosts: SETTING}"),
		"bandwidth bucket": filter("bandwidth_share.v3.BandwidthShare, request_limit: {bucket_id: NAME, kbps: {default_value: SETTING, runtime_key: k}}"),
		"file cache": filter(`cache.v3.CacheConfig, typed_config: {"@type": $T.http.cache.file_system_http_cache.v3.FileSystemHttpCacheConfig,
			cache_path: $DIR/NAME, max_cache_entry_count: SETTING, ` + manager + "}"),
		"file cache (v2)": filter(`cache_v2.v3.CacheV2Config, typed_config: {"@type": $T.http.cache_v2.file_system_http_cache.v3.FileSystemHttpCacheV2Config,
			cache_path: $DIR/NAME, max_cache_entry_count: SETTING, ` + manager + "}"),
		"file manager": filter("file_system_buffer.v3.FileSystemBufferFilterConfig, storage_buffer_path: $DIR, manager_config: {id: NAME, thread_pool: {thread_count: SETTING}}"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir, err := os.MkdirTemp("", "") // short enough for a socket's path
			if err != nil || os.Mkdir(dir+"/first", 0o700) != nil || os.Mkdir(dir+"/second", 0o700) != nil {
				t.Fatal("cannot make the directories")
			}
			t.Cleanup(func() { _ = os.RemoveAll(dir) })
			version := func(name, setting string) string {
				return strings.NewReplacer("$DIR", dir, "NAME", name, "SETTING", setting, "\n", "", "\t", " ").Replace(template)
			}
			first, changed, renamed := version("first", "1"), version("first", "2"), version("second", "2")
			requireProblem(t, InPlace(resource(t, first), resource(t, changed)), "error: a running Envoy refuses a change to the settings of the "+name)
			requireProblem(t, InPlace(resource(t, first), resource(t, renamed)), "")

			const stats = "listener_manager.lds."
			file := filepath.Join(dir, "lds.yaml")
			save := func(text string) {
				harness.WriteFile(t, file, prefixes.Replace(short.Replace("resources: ["+text+"]")))
			}
			save(first)
			envoy := harness.StartEnvoy(t, fmt.Sprintf("node: {id: a, cluster: a}\ndynamic_resources: {lds_config: {path_config_source: {path: %s}}}\n", file))
			envoy.AwaitStat(stats+"update_success", 1)
			save(changed)
			envoy.AwaitStat(stats+"update_attempt", 2)
			if envoy.Stat(stats+"update_rejected") != 1 {
				t.Fatal("Envoy takes the change in place")
			}
			save(renamed)
			envoy.AwaitStat(stats+"update_success", 2)
		})
	}
}
