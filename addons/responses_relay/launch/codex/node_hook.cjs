// Loaded into each Node program of a run. npm's `codex` is such a program, and starts the real
// Codex by its path, as does Codex's SDK. This sends that start through the run's launcher.
"use strict";
const { ChildProcess } = require("child_process");
const { existsSync } = require("fs");

const launcher = process.env.RESPONSES_RELAY_LAUNCHER;
const CODEX = /\/codex(\.js|-(x86_64|aarch64)-[\w-]+)?$/;

// A program may outlive the run, and its launcher.
function isIntercepted(file) {
  return CODEX.test(file) && existsSync(file) && existsSync(launcher);
}

if (launcher) {
  const spawn = ChildProcess.prototype.spawn;
  ChildProcess.prototype.spawn = function (options) {
    if (!isIntercepted(options.file)) {
      return spawn.call(this, options);
    }
    const args = [launcher, options.file, ...options.args.slice(1)];
    return spawn.call(this, { ...options, file: launcher, args });
  };

  const execve = process.execve;
  if (execve) {
    process.execve = (file, args = [], ...rest) => {
      if (!isIntercepted(file)) {
        return execve(file, args, ...rest);
      }
      return execve(launcher, [launcher, file, ...args.slice(1)], ...rest);
    };
  }
}
