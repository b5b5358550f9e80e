package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// hostFile returns a team's file, with one virtual host that answers with a body.
func hostFile(host int, body string) (name, text string) {
	return fmt.Sprintf("host-%d.yaml", host), fmt.Sprintf(`resources:
- "@type": %sroute.v3.VirtualHost
  name: web/host-%d
  domains: [host-%[2]d.example.com]
  routes:
  - match: {prefix: /}
    direct_response: {status: 200, body: {inline_string: %q}}
`, typePrefix, host, body)
}

// hostFiles returns a file for each host, and one for their route configuration, which has further fields.
func hostFiles(hosts int, fields string) map[string]string {
	files := map[string]string{"routes.yaml": fmt.Sprintf(`resources: [{"@type": %sroute.v3.RouteConfiguration, name: web, %s}]`, typePrefix, fields)}
	for i := range hosts {
		name, text := hostFile(i, fmt.Sprintf("<host %d>", i))
		files[name] = text
	}
	return files
}

// editHosts returns the CPU of editing one host, until a probe has the result.
func (s site) editHosts(p probe, edits int) (time.Duration, error) {
	return s.meanCPU(edits, func(i int) error {
		body := fmt.Sprintf("<edit %d>", i)
		return errors.Join(s.save(hostFile(i, body)), p.await(body))
	})
}

// manyHosts shows what virtual hosts cost that have a file each: by VHDS, and joined to their routes.
func (b *bench) manyHosts(ctx context.Context) error {
	sizes := []int{b.services / 2, 5 * b.growth * b.services}
	steps := min(8*b.changes, sizes[0])
	var lookup, edit [2]time.Duration
	for i, hosts := range sizes {
		const vhds = `vhds: {config_source: {ads: {}}}`
		err := b.trySite(ctx, hostFiles(hosts, vhds), func(s site) error {
			p, err := s.probe("edge")
			if err != nil {
				return err
			}
			ask := func(host int) error {
				return errors.Join(p.subscribe("route.v3.VirtualHost", fmt.Sprintf("web/host-%d.example.com", host)), p.await(fmt.Sprintf("<host %d>", host)))
			}
			// The first lookup of all indexes the domains, which is a part of starting.
			if err = ask(hosts - 1); err != nil {
				return err
			}
			if lookup[i], err = s.meanCPU(min(steps, hosts-1), ask); err != nil {
				return err
			}
			edit[i], err = s.editHosts(p, min(steps, hosts-1))
			return err
		})
		if err != nil {
			return err
		}
	}
	what := fmt.Sprintf("%s → %s virtual hosts by VHDS: CPU of one ", count(sizes[0]), count(sizes[1]))
	b.report.checkGrowth(delta, what+"lookup", milliseconds, lookup[0].Seconds(), lookup[1].Seconds(), 1.5)
	b.report.checkGrowth(delta, what+"edit", milliseconds, edit[0].Seconds(), edit[1].Seconds(), 1.5)

	return b.trySite(ctx, hostFiles(sizes[1], ""), func(s site) error {
		p, err := s.probe("edge")
		if err != nil {
			return err
		}
		if err = errors.Join(p.subscribe("route.v3.RouteConfiguration", "web"), p.await("<host 0>")); err != nil {
			return err
		}
		cpu, err := s.editHosts(p, min(2*b.changes, steps))
		if err == nil {
			b.report.check(delta, count(sizes[1])+" virtual hosts with a file each, in one route configuration: CPU of one edit, and of the start",
				milliseconds(cpu.Seconds())+" and "+milliseconds(s.start.Seconds()), "under a tenth of it", cpu < s.start/10)
		}
		return err
	})
}
