# A recording of responses-relay.
format: 2
turns:

- turn: 1  # recorded
  request: POST http://127.0.0.1:40777/v1/responses
  settings:
    model: stand-in
    stream: true
    include: []
    instructions: Plan by the tides.
    tools:
    - name: tide
      parameters: {properties: {harbour: {title: Harbour, type: string}}, required: [harbour], title: tide_args, type: object, additionalProperties: false}
      strict: true
      type: function
      description: Look up the next high tide.
  input:
  - user: When can we sail from each harbour?
    wire: {content: $user, role: user}
  reply:
  - reasoning: Step 1 is next.
    wire: {type: reasoning, id: {$: varying.id.0}, encrypted_content: {$: varying.encrypted_content.0}, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Dover"}'
    wire: {type: function_call, id: {$: varying.id.1}, call_id: {$: varying.call_id.0}, name: $call, arguments: $arguments, status: completed}
  varying: {id: [rs_1, fc_2, resp_3], encrypted_content: [sealed1], call_id: [call_2], created_at: [1], usage: [{input_tokens: 10, input_tokens_details: {cached_tokens: 0}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 15}], wire: {headers: {Host: "127.0.0.1:40777", authorization: "Bearer redacted-800e32b94d469b1c", content-type: application/json, Content-Length: auto}, response_headers: {content-type: text/event-stream, Transfer-Encoding: chunked}, measured: {at: 1798516294.088871, seconds: [0.011111, 0.072481, 0.112165], facts: {conversation: "71515503040f119483003e67496b6097"}}}}
  wire:
    order: [model, stream, include, input, instructions, tools]
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: in_progress, previous_response_id: null, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: completed, previous_response_id: null, store: true, output: {$: reply}, usage: {$: varying.usage.0}}}
  # end of turn

- turn: 2  # recorded
  after: 1
  input:
  - result: High tide in Dover is at 5:40.
    wire: {call_id: {$: varying.call_id.0}, output: $result, type: function_call_output}
  reply:
  - reasoning: Step 2 is next.
    wire: {type: reasoning, id: {$: varying.id.0}, encrypted_content: {$: varying.encrypted_content.0}, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Calais"}'
    wire: {type: function_call, id: {$: varying.id.1}, call_id: {$: varying.call_id.1}, name: $call, arguments: $arguments, status: completed}
  varying: {call_id: [call_2, call_5], id: [rs_4, fc_5, resp_6], encrypted_content: [sealed4], created_at: [1], previous_response_id: [resp_3], usage: [{input_tokens: 40, input_tokens_details: {cached_tokens: 30}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 45}], wire: {measured: {at: 1798516295.007854, seconds: [0.011755, 0.037007, 0.084699]}}}
  wire:
    echo:
    - {id: {$: 1.reply.0.id}, summary: [{text: {$: 1.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 1.reply.0.encrypted_content}}
    - {arguments: {$: 1.reply.1.arguments}, call_id: {$: 1.reply.1.call_id}, name: {$: 1.reply.1.name}, type: function_call, id: {$: 1.reply.1.id}, status: completed}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: in_progress, previous_response_id: {$: varying.previous_response_id.0}, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: completed, previous_response_id: {$: varying.previous_response_id.0}, store: true, output: {$: reply}, usage: {$: varying.usage.0}}}
  # end of turn

- turn: 3  # recorded
  after: 2
  input:
  - result: High tide in Calais is at 6:40.
    wire: {call_id: {$: varying.call_id.0}, output: $result, type: function_call_output}
  reply:
  - reasoning: Step 3 is next.
    wire: {type: reasoning, id: {$: varying.id.0}, encrypted_content: {$: varying.encrypted_content.0}, summary: [{type: summary_text, text: $reasoning}]}
  - call: tide
    arguments: '{"harbour": "Ostend"}'
    wire: {type: function_call, id: {$: varying.id.1}, call_id: {$: varying.call_id.1}, name: $call, arguments: $arguments, status: completed}
  varying: {call_id: [call_5, call_8], id: [rs_7, fc_8, resp_9], encrypted_content: [sealed7], created_at: [1], previous_response_id: [resp_6], usage: [{input_tokens: 70, input_tokens_details: {cached_tokens: 60}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 75}], wire: {measured: {at: 1798516295.23297, seconds: [0.019923, 0.067154, 0.085708]}}}
  wire:
    echo:
    - {id: {$: 2.reply.0.id}, summary: [{text: {$: 2.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 2.reply.0.encrypted_content}}
    - {arguments: {$: 2.reply.1.arguments}, call_id: {$: 2.reply.1.call_id}, name: {$: 2.reply.1.name}, type: function_call, id: {$: 2.reply.1.id}, status: completed}
    outline: x3b182f41
    events:
    - {type: response.created, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: in_progress, previous_response_id: {$: varying.previous_response_id.0}, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: completed, previous_response_id: {$: varying.previous_response_id.0}, store: true, output: {$: reply}, usage: {$: varying.usage.0}}}
  # end of turn

- turn: 4  # recorded
  after: 3
  input:
  - result: High tide in Ostend is at 6:40.
    wire: {call_id: {$: varying.call_id.0}, output: $result, type: function_call_output}
  reply:
  - reasoning: That is all of it.
    wire: {type: reasoning, id: {$: varying.id.0}, encrypted_content: {$: varying.encrypted_content.0}, summary: [{type: summary_text, text: $reasoning}]}
  - assistant: Finished after 3 steps.
    wire: {type: message, id: {$: varying.id.1}, status: completed, role: assistant, content: [{type: output_text, text: $assistant, annotations: []}]}
  varying: {call_id: [call_8], id: [rs_10, msg_11, resp_12], encrypted_content: [sealed10], created_at: [1], previous_response_id: [resp_9], pieces: [[23]], usage: [{input_tokens: 100, input_tokens_details: {cached_tokens: 90}, output_tokens: 5, output_tokens_details: {reasoning_tokens: 0}, total_tokens: 105}], wire: {measured: {at: 1798516295.450219, seconds: [0.013039, 0.038697, 0.082998]}}}
  wire:
    echo:
    - {id: {$: 3.reply.0.id}, summary: [{text: {$: 3.reply.0.summary.0.text}, type: summary_text}], type: reasoning, encrypted_content: {$: 3.reply.0.encrypted_content}}
    - {arguments: {$: 3.reply.1.arguments}, call_id: {$: 3.reply.1.call_id}, name: {$: 3.reply.1.name}, type: function_call, id: {$: 3.reply.1.id}, status: completed}
    outline: xeb7780f9
    events:
    - {type: response.created, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: in_progress, previous_response_id: {$: varying.previous_response_id.0}, store: true, output: []}}
    - {type: response.output_item.added, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.done, output_index: 0, item: {$: reply.0}}
    - {type: response.output_item.added, output_index: 1, item: {$: reply.1}}
    - {type: response.output_text.delta, output_index: 1, item_id: {$: reply.1.id}, delta: {$pieces: {$: varying.pieces.0}, of: reply.1.content.0.text}}
    - {type: response.output_item.done, output_index: 1, item: {$: reply.1}}
    - {type: response.completed, response: {id: {$: varying.id.2}, object: response, created_at: {$: varying.created_at.0}, model: stand-in, status: completed, previous_response_id: {$: varying.previous_response_id.0}, store: true, output: {$: reply}, usage: {$: varying.usage.0}}}
  # end of turn
