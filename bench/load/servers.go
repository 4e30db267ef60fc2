package main

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"
)

// freeAddresses holds all of them open at once, so that they differ.
func freeAddresses(n int) ([]string, error) {
	addresses := make([]string, n)
	for i := range addresses {
		listener, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, err
		}
		defer listener.Close()
		addresses[i] = listener.Addr().String()
	}
	return addresses, nil
}

// serve writes a config, and runs a server until stop is called. Its log goes to
// a file, as it would in production.
func serve(dir, config string, addresses []string, command ...string) (stop func(), err error) {
	if dir, err = os.MkdirTemp(dir, ""); err != nil {
		return nil, err
	}
	if err := os.WriteFile(filepath.Join(dir, "config"), []byte(config), 0o600); err != nil {
		return nil, err
	}
	log, err := os.Create(filepath.Join(dir, "log"))
	if err != nil {
		return nil, err
	}
	defer log.Close()
	process := exec.Command(command[0], command[1:]...)
	process.Dir, process.Stderr = dir, log
	process.Env = append(os.Environ(), "XDG_DATA_HOME="+dir, "XDG_CONFIG_HOME="+dir)
	if err := process.Start(); err != nil {
		return nil, err
	}
	stop = func() {
		_ = process.Process.Signal(os.Interrupt)
		_ = process.Wait()
	}
	for deadline := time.Now().Add(20 * time.Second); len(addresses) > 0; time.Sleep(20 * time.Millisecond) {
		if conn, err := net.Dial("tcp", addresses[0]); err == nil {
			conn.Close()
			addresses = addresses[1:]
		} else if time.Now().After(deadline) {
			stop()
			output, _ := os.ReadFile(log.Name())
			return nil, fmt.Errorf("%s did not start:\n%s", command[0], output)
		}
	}
	return stop, nil
}

// serveCaddy gives each site an address. options are global ones.
func serveCaddy(dir string, caddy build, options string, sites ...string) (addresses []string, stop func(), err error) {
	if addresses, err = freeAddresses(len(sites)); err != nil {
		return nil, nil, err
	}
	var config strings.Builder
	fmt.Fprintf(&config, "{\n%s\ndefault_bind 127.0.0.1\n}\n", options)
	for i, directives := range sites {
		_, port, _ := net.SplitHostPort(addresses[i])
		fmt.Fprintf(&config, ":%s {\n%s\n}\n", port, directives)
	}
	stop, err = serve(dir, config.String(), addresses, caddy.path, "run", "--config", "config", "--adapter", "caddyfile")
	return addresses, stop, err
}

// window is in the syntax that mholt/caddy-ratelimit knows too.
func window(name, key string, events int, length string) string {
	return fmt.Sprintf("rate_limit {\nzone %s {\nkey %s\nevents %d\nwindow %s\n}\nsweep_interval 5s\n}\nrespond ok", name, key, events, length)
}

// nginxConfig serves a built-in image, since "return" would run before limit_req.
const nginxConfig = `daemon off; worker_processes auto; pid nginx.pid; error_log stderr crit;
events {}
http {
	access_log off; keepalive_requests 10000000; limit_req_status 429;
	client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
	limit_req_zone $binary_remote_addr zone=admit:1m rate=1000000r/s;
	limit_req_zone $binary_remote_addr zone=refuse:1m rate=1r/m;
	server { listen %s; location / { empty_gif; } }
	server { listen %s; location / { limit_req zone=admit burst=1000000 nodelay; empty_gif; } }
	server { listen %s; location / { return 429; } }
	server { listen %s; location / { limit_req zone=refuse; empty_gif; } }
}`
